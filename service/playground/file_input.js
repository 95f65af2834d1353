// The ways to open an image: the file dialog, drop, paste and the samples.

import { getElement } from "./dom.js";

/** Calls `onOpen(file, path)` for each image that the user opens. `path` is the name to use in the curl command. */
export function bindFileInputs(onOpen) {
  const openFirstFile = ([file]) => file && onOpen(file, file.name);

  getElement("file").onchange = ({ target }) => {
    openFirstFile(target.files);
    target.value = ""; // Otherwise, choosing the same file again fires no change event.
  };
  document.onpaste = (event) => openFirstFile(event.clipboardData.files);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    openFirstFile(event.dataTransfer.files);
  };
  for (const button of getElement("samples").children) {
    // Fetched at page load, so that a later network failure is reported by the API request.
    const sample = fetch(button.firstChild.src).then((response) => response.blob());
    button.onclick = async () => onOpen(await sample, `samples/${button.dataset.name}`);
  }
}
