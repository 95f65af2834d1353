// Renders results: the text with its confidence and advice, the detected lines, and the stages.

import { hideComparison } from "./comparison.js";
import { bindCopyButton, createElement, formatPercent, getElement, toPngUrl } from "./dom.js";

const LOW_CONFIDENCE = 0.5; // Below this, the text is shown with a warning.
const UNRELIABLE_CONFIDENCE = 0.1; // Below this, the text is not presented as the result.
const CROP_ADVICE = "Put a box around one word or line, or use Find text.";

let detectedLines = [];

export function hideResult() {
  getElement("result").hidden = getElement("stage-details").hidden = true;
  hideComparison();
}

/** Shows one crop's result from `enhance` with `explain`. */
export function showCropResult(result, model) {
  const isReadable = result.text !== "" && result.confidence >= UNRELIABLE_CONFIDENCE;
  showSummary(getAdvice(result), isReadable ? createWordSpans(result) : [], [
    isReadable && `Confidence ${formatPercent(result.confidence)}`,
    isReadable && result.raw_text != null && `without the language prior: ${result.raw_text}`,
    result.lines && `${result.lines.length} lines`,
    result.rotation && `rotated by ${result.rotation}°`,
    `${result.width}×${result.height}`,
    model,
  ]);
  getElement("steps").replaceChildren(...(result.steps ?? []).map(createStepItem));
  getElement("stage-details").hidden = !result.steps;
}

/** Shows the summary of a detection that found `lineCount` lines. */
export function showDetectionResult(lineCount, model) {
  const advice = lineCount ? null : ["No text found.", "Zoom in and add a box around the text, or use Read as crop."];
  const count = `${lineCount} ${lineCount === 1 ? "line" : "lines"} found. Select one to enlarge it`;
  showSummary(advice, [], [lineCount && count, model]);
}

/** Lists the results of a detection, and calls `onSelect(index)` when one is clicked. */
export function showLines(lines, onSelect) {
  detectedLines = lines;
  getElement("lines").replaceChildren(...lines.map((line, index) => createElement("li", {}, createElement(
    "button",
    { className: line.confidence < LOW_CONFIDENCE ? "low-confidence" : "", onclick: () => onSelect(index) },
    createElement("span", { textContent: line.text }),
    createElement("small", { textContent: formatPercent(line.confidence) }),
  ))));
  getElement("detected").hidden = !lines.length;
}

export function highlightLine(selectedIndex) {
  getElement("lines").querySelectorAll("button").forEach((button, index) => (button.ariaPressed = index === selectedIndex));
}

/** Returns `[title, text]`, or null for a result that needs no advice. */
function getAdvice({ status, text, confidence }) {
  if (status === "no_match") return ["No match.", "The text does not fit the pattern or the allowlist."];
  if (text === "") return ["No text found.", CROP_ADVICE];
  if (confidence < UNRELIABLE_CONFIDENCE) {
    return ["Not readable.", `The best guess, “${text}”, has a confidence of ${formatPercent(confidence)}. ${CROP_ADVICE}`];
  }
  if (confidence < LOW_CONFIDENCE) return ["Low confidence.", "This may be wrong. A tighter box or a pattern can help."];
  return null;
}

function showSummary(advice, wordSpans, facts) {
  getElement("advice").hidden = !advice;
  [getElement("advice-title").textContent, getElement("advice-text").textContent] = advice ?? ["", ""];
  getElement("text").replaceChildren(...wordSpans);
  getElement("facts").textContent = facts.filter(Boolean).join(" · ");
  getElement("result").hidden = false;
  getElement("summary").scrollIntoView({ block: "nearest" });
}

/** Returns one element for each word, so that the text wraps between words. */
function createWordSpans({ text, character_confidences: confidences }) {
  let index = 0;
  return text.split(/(?<= )/).map((word) => createElement(
    "span", { className: "word" }, ...[...word].map((character) => createCharacterSpan(character, confidences[index++])),
  ));
}

function createCharacterSpan(character, confidence) {
  const span = createElement("span", { textContent: character, title: `Confidence ${formatPercent(confidence)}` });
  span.dataset.percent = Math.floor(100 * confidence);
  span.style.setProperty("--confidence", confidence);
  return span;
}

function createStepItem(step, index) {
  return createElement(
    "li", {},
    createElement("b", { textContent: index ? `Stage ${index}` : "Input" }),
    createElement("img", { src: toPngUrl(step.image), alt: "The image at this stage" }),
    createElement("div", { className: "row-labels", textContent: [...step.prior_characters.replace(" ", "␣")].join("\n") }),
    createElement("img", { className: "prior", src: toPngUrl(step.prior), alt: "Heat map of the text prior" }),
    createElement("span", { textContent: `“${step.text}” ${formatPercent(step.confidence)}` }),
  );
}

bindCopyButton(getElement("copy-lines"), () => detectedLines.map((line) => line.text).join("\n"));
