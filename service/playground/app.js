// The playground's state, and the requests that each user action makes.

import { postImage } from "./api.js";
import { bindBoxEditor, setBox } from "./box_editor.js";
import { showComparison } from "./comparison.js";
import { hideCurlCommand, showCurlCommand } from "./curl.js";
import { clamp, getElement, toPngUrl } from "./dom.js";
import { bindFileInputs } from "./file_input.js";
import { loadPreview } from "./preview.js";
import { hideResult, highlightLine, showCropResult, showDetectionResult, showLines } from "./results.js";
import { bindRetry, hideStatus, showError, showProgress } from "./status.js";
import { hideImage, highlightOutline, showImage, showOutlines } from "./viewer.js";

const MAX_CROP_PIXELS = 300_000; // A larger image is treated as a photo, and its lines are detected.
const MAX_OUTPUT_PIXELS = 32_000_000; // A larger composite is too slow to transfer and display.
const PREFERRED_OUTPUT_PIXELS = 4_000_000; // The scale is lowered to keep an output within this, if possible.

let source = null; // {file, path, preview}
let currentAction = null; // Repeated on a retry and when an option changes.
let pendingRequests = new AbortController();

/** Cancels the previous action, clears its result, and runs `action(signal)`. */
async function runAction(action) {
  currentAction = action;
  pendingRequests.abort();
  const { signal } = (pendingRequests = new AbortController());
  hideResult();
  hideCurlCommand();
  try {
    await action(signal);
    if (!signal.aborted) hideStatus();
  } catch (error) {
    if (!signal.aborted) showError(error);
  }
}

function repeatAction() {
  if (currentAction) runAction(currentAction);
}

/** Returns the options form as a query. The scale is lowered to suit an input of `pixelCount` pixels. */
function getOptions(pixelCount) {
  const options = Object.fromEntries([...new FormData(getElement("options"))].filter(([, value]) => value !== ""));
  return { ...options, scale: clamp(Math.floor(Math.sqrt(PREFERRED_OUTPUT_PIXELS / pixelCount)), 1, options.scale) };
}

/** Returns the area of the bounding box of `region` (a box or four corners), or of the image for null. */
function getPixelCount(region) {
  if (!region) return source.preview.width * source.preview.height;
  const [width, height] = [0, 1].map((axis) => {
    const coordinates = region.flat().filter((_, index) => index % 2 === axis);
    return Math.max(...coordinates) - Math.min(...coordinates);
  });
  return width * height;
}

function setSelection({ box = null, lineIndex = -1 } = {}) {
  setBox(box);
  highlightLine(lineIndex);
  highlightOutline(lineIndex);
}

function setLines(lines) {
  const selectLine = (lineIndex) => {
    setSelection({ lineIndex });
    runAction((signal) => readCrop(lines[lineIndex].region, signal));
  };
  showLines(lines, selectLine);
  showOutlines(lines.map((line) => line.region), selectLine);
}

async function openImage(file, path, signal) {
  hideImage();
  setLines([]);
  setSelection();
  showProgress("Opening…");
  source = { file, path, preview: await loadPreview(file, signal) };
  showImage(source.preview);
  currentAction = readImage;
  await readImage(signal);
}

async function readImage(signal) {
  await (getPixelCount(null) > MAX_CROP_PIXELS ? detectLines(signal) : readCrop(null, signal));
}

/** Enhances and reads `region`, or the whole image for null. */
async function readCrop(region, signal) {
  showProgress("Reading…");
  const query = { ...getOptions(getPixelCount(region)), ...(region && { region }) };
  const bicubicQuery = { scale: query.scale, stages: 0, ...(region && { region }) };
  const [{ results: [result], model }, { results: [bicubic] }] = await Promise.all([
    postImage("enhance", { ...query, explain: true }, source.file, signal),
    postImage("enhance", bicubicQuery, source.file, signal),
  ]);
  if (result.status === "needs_detection" && !region) return detectLines(signal);
  showCropResult(result, model);
  showComparison(toPngUrl(bicubic.image), toPngUrl(result.image), result.width / result.height);
  showCurlCommand("enhance", query, source.path);
}

/** Detects and reads the lines of the image, then fetches the composite. */
async function detectLines(signal) {
  setLines([]);
  showProgress("Finding text…");
  const { file, path, preview } = source;
  const { scale, auto_contrast: _, ...recognizeQuery } = getOptions(getPixelCount(null));
  const { results, model } = await postImage("recognize", { ...recognizeQuery, detect: true }, file, signal);
  const lines = results.filter((result) => result.text);
  setLines(lines);
  showDetectionResult(lines.length, model);
  showCurlCommand("recognize", { ...recognizeQuery, detect: true }, path);
  if (!lines.length || getPixelCount(null) * scale ** 2 > MAX_OUTPUT_PIXELS) return;

  showProgress("Enhancing the image…");
  const query = { ...getOptions(getPixelCount(null)), detect: true, composite: true };
  const { results: [composite] } = await postImage("enhance", query, file, signal);
  showComparison(preview.url, toPngUrl(composite.image), preview.width / preview.height);
  showCurlCommand("enhance", query, path);
}

bindFileInputs((file, path) => runAction((signal) => openImage(file, path, signal)));
bindBoxEditor((box) => {
  setSelection({ box });
  runAction(box ? (signal) => readCrop(box, signal) : readImage);
});
bindRetry(repeatAction);
getElement("options").onchange = repeatAction;
getElement("detect").onclick = () => {
  setSelection();
  runAction(detectLines);
};
getElement("whole").onclick = () => {
  setSelection();
  runAction((signal) => readCrop(null, signal));
};
