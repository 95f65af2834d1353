// Displays the input image: zoom, the outlines of detected lines, and conversion to image coordinates.

import { clamp, getElement } from "./dom.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_ZOOM = 16;
const BUTTON_ZOOM_FACTOR = 2;
const WHEEL_PIXELS_PER_DOUBLING = 200;

const viewport = getElement("viewport");
const frame = getElement("frame");
const outlines = getElement("outlines");

let imageSize = [1, 1];
let zoom = 1;

export const getImageSize = () => imageSize;

export function hideImage() {
  getElement("viewer").hidden = true;
  outlines.replaceChildren();
}

export function showImage({ url, width, height }) {
  imageSize = [width, height];
  getElement("photo").src = url;
  frame.style.setProperty("--aspect-ratio", width / height);
  outlines.setAttribute("viewBox", `0 0 ${width} ${height}`);
  getElement("viewer").hidden = false;
  setZoom(1);
}

/** Outlines each of `regions` (four corners), and calls `onSelect(index)` when one is clicked. */
export function showOutlines(regions, onSelect) {
  outlines.replaceChildren(...regions.map((corners, index) => {
    const polygon = document.createElementNS(SVG_NAMESPACE, "polygon");
    polygon.setAttribute("points", corners.join(" "));
    polygon.onclick = () => onSelect(index);
    return polygon;
  }));
}

export function highlightOutline(selectedIndex) {
  [...outlines.children].forEach((polygon, index) => polygon.classList.toggle("selected", index === selectedIndex));
}

/** Converts client coordinates to `[x, y]` in image pixels, clamped to the image. */
export function toImagePoint({ clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((fraction, axis) => clamp(fraction, 0, 1) * imageSize[axis]);
}

/** Returns the visible part of the image as `[left, top, right, bottom]`, in image pixels. */
export function getVisibleBox() {
  const { left, top, right, bottom } = viewport.getBoundingClientRect();
  return [...toImagePoint({ clientX: left, clientY: top }), ...toImagePoint({ clientX: right, clientY: bottom })];
}

function getCenter(element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return { clientX: left + width / 2, clientY: top + height / 2 };
}

/** Sets the zoom factor, and scrolls the image point that was at `source` to `target` (client coordinates). */
function setZoom(factor, source = getCenter(viewport), target = null) {
  const [x, y] = toImagePoint(source);
  zoom = clamp(factor, 1, MAX_ZOOM);
  frame.style.setProperty("--zoom", zoom);
  const { left, top, width, height } = frame.getBoundingClientRect();
  const { clientX, clientY } = target ?? getCenter(viewport);
  viewport.scrollBy(left + (x / imageSize[0]) * width - clientX, top + (y / imageSize[1]) * height - clientY);
  getElement("zoom-out").disabled = zoom === 1;
  getElement("zoom-in").disabled = zoom === MAX_ZOOM;
}

function zoomToSelection(factor) {
  setZoom(zoom * factor, getCenter(frame.querySelector("#box:not([hidden]), .selected") ?? viewport));
}

getElement("zoom-in").onclick = () => zoomToSelection(BUTTON_ZOOM_FACTOR);
getElement("zoom-out").onclick = () => zoomToSelection(1 / BUTTON_ZOOM_FACTOR);
viewport.onwheel = (event) => {
  if (!event.ctrlKey) return; // A touchpad pinch also arrives as a wheel event with `ctrlKey`.
  event.preventDefault();
  setZoom(zoom * 2 ** (-event.deltaY / WHEEL_PIXELS_PER_DOUBLING), event, event);
};
