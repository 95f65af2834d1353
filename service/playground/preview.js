// Produces a displayable copy of a file, oriented as the service orients it.

import { postImage } from "./api.js";

const JPEG_SIGNATURE = 0xffd8;

let objectUrl = "";

/** Returns `{url, width, height}`. The size is the original's, which is the coordinate system of regions. */
export async function loadPreview(file, signal) {
  // Browsers apply EXIF orientation consistently only to JPEG, and most cannot decode HEIC or TIFF.
  const preview = (await isJpeg(file)) && (await decodeInBrowser(file));
  signal.throwIfAborted();
  if (preview) return preview;
  const { image, width, height } = await postImage("preview", {}, file, signal);
  return { url: `data:image/jpeg;base64,${image}`, width, height };
}

async function isJpeg(file) {
  return file.size >= 2 && new DataView(await file.slice(0, 2).arrayBuffer()).getUint16(0) === JPEG_SIGNATURE;
}

async function decodeInBrowser(file) {
  URL.revokeObjectURL(objectUrl);
  const image = new Image();
  const url = (image.src = objectUrl = URL.createObjectURL(file));
  return image.decode().then(() => ({ url, width: image.naturalWidth, height: image.naturalHeight }), () => null);
}
