// The before/after comparison. The enhanced image is left of the divider, so the slider's "After" end shows all of it.

import { getElement } from "./dom.js";

const comparison = getElement("comparison");
const slider = getElement("slider");

/** Shows two image URLs with the same `aspectRatio`, and offers `afterUrl` for download. */
export function showComparison(beforeUrl, afterUrl, aspectRatio) {
  getElement("before").src = beforeUrl;
  getElement("after").src = getElement("download").href = afterUrl;
  comparison.style.setProperty("--aspect-ratio", aspectRatio);
  getElement("enhanced").hidden = false;
}

export function hideComparison() {
  getElement("enhanced").hidden = true;
}

function setDivider(percent) {
  slider.value = percent; // The input clamps and rounds it.
  comparison.style.setProperty("--divider", `${slider.value}%`);
}

function moveDividerTo({ clientX }) {
  const { left, width } = comparison.getBoundingClientRect();
  setDivider((100 * (clientX - left)) / width);
}

slider.oninput = () => setDivider(slider.value);
comparison.onpointerdown = (event) => {
  comparison.setPointerCapture(event.pointerId);
  if (event.pointerType === "mouse") moveDividerTo(event); // A touch may be the start of a vertical scroll.
};
comparison.onpointermove = (event) => comparison.hasPointerCapture(event.pointerId) && moveDividerTo(event);
