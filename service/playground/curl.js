// The curl command that repeats the current request.

import { buildUrl, hasApiKey } from "./api.js";
import { bindCopyButton, getElement } from "./dom.js";

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function showCurlCommand(operation, query, path) {
  getElement("curl").textContent = [
    "curl --fail", // On an error: a nonzero exit status, and no output file.
    hasApiKey() && '-H "Authorization: Bearer $TPGSR_API_KEY"',
    quoteForShell(buildUrl(operation, query)),
    `--data-binary @${quoteForShell(path)}`,
    operation === "enhance" && "-o enhanced.png",
  ].filter(Boolean).join(" ");
  getElement("command").hidden = false;
}

export function hideCurlCommand() {
  getElement("command").hidden = true;
}

bindCopyButton(getElement("copy-curl"), () => getElement("curl").textContent);
