// The user's box: drawn with a mouse, and moved or resized with any pointer or the keyboard.

import { clamp, getElement } from "./dom.js";
import { getImageSize, getVisibleBox, toImagePoint } from "./viewer.js";

const MIN_BOX_PIXELS = 3; // In image pixels.
const DRAG_THRESHOLD_PIXELS = 4; // In CSS pixels. A shorter movement is a click.
const KEY_STEP_PIXELS = 4; // In CSS pixels.
const KEY_DEBOUNCE_MS = 350;
const EDGE_INDICES = { left: 0, top: 1, right: 2, bottom: 3 };
const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const frame = getElement("frame");
const boxElement = getElement("box");

let box = null; // [left, top, right, bottom] in image pixels, or null.
let debounceTimer = 0;

/** Shows `newBox`, or no box for null, without calling the change handler. */
export function setBox(newBox) {
  clearTimeout(debounceTimer);
  box = newBox;
  boxElement.hidden = !box;
  if (!box) return;
  const [width, height] = getImageSize();
  const insets = [box[1] / height, 1 - box[2] / width, 1 - box[3] / height, box[0] / width];
  boxElement.style.inset = insets.map((fraction) => `${100 * fraction}%`).join(" ");
}

/** Calls `onChange(box)` when the user finishes an edit. `box` is null if the user removed it. */
export function bindBoxEditor(onChange) {
  frame.onpointerdown = (event) => startDrag(event, onChange);
  boxElement.onkeydown = (event) => handleKey(event, onChange);
  getElement("add-box").onclick = () => {
    const [left, top, right, bottom] = getVisibleBox();
    const marginX = (right - left) / 4;
    const marginY = (bottom - top - Math.min(marginX / 2, bottom - top)) / 2;
    setBox(normalizeBox([left + marginX, top + marginY, right - marginX, bottom - marginY]));
    boxElement.focus();
    onChange(box);
  };
}

function normalizeBox(edges) {
  const size = getImageSize();
  const [x0, y0, x1, y1] = edges.map((value, index) => clamp(Math.round(value), 0, size[index % 2]));
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

const isLargeEnough = ([left, top, right, bottom]) => Math.min(right - left, bottom - top) >= MIN_BOX_PIXELS;

function resizeBox(startBox, edgeNames, offset) {
  const indices = edgeNames.map((name) => EDGE_INDICES[name]);
  return normalizeBox(startBox.map((value, index) => value + (indices.includes(index) ? offset[index % 2] : 0)));
}

function moveBox(startBox, offset) {
  const size = getImageSize();
  const shift = offset.map((value, axis) => Math.round(clamp(value, -startBox[axis], size[axis] - startBox[axis + 2])));
  return startBox.map((value, index) => value + shift[index % 2]);
}

function startDrag(downEvent, onChange) {
  const edgeNames = downEvent.target.dataset.edges?.split(" ");
  const isOnBox = boxElement.contains(downEvent.target);
  // A finger or pen outside the box scrolls.
  if (downEvent.button !== 0 || !downEvent.isPrimary || (!isOnBox && downEvent.pointerType !== "mouse")) return;
  const startBox = box;
  const startPoint = toImagePoint(downEvent);
  const listeners = new AbortController();
  let isDragging = false;

  const updateBox = (event) => {
    isDragging ||= Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY) >= DRAG_THRESHOLD_PIXELS;
    if (!isDragging) return;
    frame.setPointerCapture(event.pointerId); // Also keeps the release from clicking an outline.
    const point = toImagePoint(event);
    const offset = point.map((value, axis) => value - startPoint[axis]);
    if (edgeNames) setBox(resizeBox(startBox, edgeNames, offset));
    else if (isOnBox) setBox(moveBox(startBox, offset));
    else setBox(normalizeBox([...startPoint, ...point]));
  };
  const finishDrag = (event) => {
    listeners.abort();
    if (!isDragging) return;
    if (event.type === "pointercancel" || !isLargeEnough(box)) return setBox(startBox);
    boxElement.focus({ preventScroll: true });
    onChange(box);
  };
  for (const [type, listener] of [["pointermove", updateBox], ["pointerup", finishDrag], ["pointercancel", finishDrag]]) {
    addEventListener(type, (event) => event.pointerId === downEvent.pointerId && listener(event), { signal: listeners.signal });
  }
}

function handleKey(event, onChange) {
  if (event.key === "Escape" || event.key === "Delete") {
    setBox(null);
    getElement("add-box").focus();
    return onChange(null);
  }
  const direction = KEY_DIRECTIONS[event.key];
  if (!direction) return;
  event.preventDefault();
  const step = Math.ceil((KEY_STEP_PIXELS * getImageSize()[0]) / frame.clientWidth);
  const offset = direction.map((sign) => sign * step);
  const newBox = event.shiftKey ? resizeBox(box, ["right", "bottom"], offset) : moveBox(box, offset);
  if (!isLargeEnough(newBox)) return;
  setBox(newBox);
  boxElement.scrollIntoView({ block: "nearest", inline: "nearest" });
  debounceTimer = setTimeout(() => onChange(box), KEY_DEBOUNCE_MS);
}
