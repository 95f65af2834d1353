// Progress and error messages, and the API key form.

import { hasApiKey, setApiKey } from "./api.js";
import { getElement } from "./dom.js";

const status = getElement("status");

/** Calls `onRetry()` when the user retries a failed request or enters a key. */
export function bindRetry(onRetry) {
  getElement("retry").onclick = onRetry;
  getElement("key-form").onsubmit = (event) => {
    event.preventDefault();
    setApiKey(getElement("key").value);
    onRetry();
  };
}

export function hideStatus() {
  status.hidden = true;
}

export function showProgress(message) {
  showStatus(message, "progress");
}

export function showError(error) {
  const needsKey = error.status === 401;
  const keyMessage = hasApiKey() ? "The service rejected this API key. Enter another." : "This service needs an API key.";
  showStatus(needsKey ? keyMessage : error.message, "notice error");
  getElement("key-form").hidden = !needsKey;
  getElement("retry").hidden = !(error.status === 0 || error.status === 429 || error.status >= 500);
  if (needsKey) getElement("key").select();
  status.scrollIntoView({ block: "nearest" });
}

function showStatus(message, className) {
  status.className = className;
  status.hidden = false;
  getElement("message").textContent = message;
  getElement("key-form").hidden = getElement("retry").hidden = true;
}
