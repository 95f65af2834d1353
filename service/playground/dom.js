// DOM and formatting helpers. Users' text and file names enter the page only as text nodes.

const COPY_FEEDBACK_MS = 1500;

export const getElement = (id) => document.getElementById(id);
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const formatPercent = (fraction) => `${Math.floor(100 * fraction)}%`;
export const toPngUrl = (base64) => `data:image/png;base64,${base64}`;

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Makes `button` copy the string that `getText` returns. */
export function bindCopyButton(button, getText) {
  button.onclick = () => {
    // `navigator.clipboard` is undefined on plain HTTP, which is how a service on another host is often reached.
    const setClipboardData = (event) => {
      event.clipboardData.setData("text/plain", getText());
      event.preventDefault();
    };
    document.addEventListener("copy", setClipboardData, { once: true });
    button.textContent = document.execCommand("copy") ? "Copied" : "Copy failed";
    document.removeEventListener("copy", setClipboardData);
    setTimeout(() => (button.textContent = "Copy"), COPY_FEEDBACK_MS);
  };
}
