// The parts' pictures. Drawing one costs the server time, so they are asked for one by one, and with rests.

import { getPicture } from "./server.js";

const ROUND_MS = 100;
const REST_FACTOR = 2; // times as long as the round took

/** By a part's key: a loaded image, or null if the part has none. */
export const pictures = new Map();
let restUntil = 0;

/** Load the first of these parts' pictures that fit into a round, unless one is under way or has just ended. */
export async function loadSome(parts) {
  const start = performance.now();
  if (start < restUntil) return;
  restUntil = Infinity;
  for (const part of parts) {
    if (performance.now() < start + ROUND_MS) await load(part);
  }
  restUntil = performance.now() + REST_FACTOR * (performance.now() - start);
}

export async function load(part) {
  if (pictures.has(part.key)) return;
  try {
    const blob = await getPicture(part);
    pictures.set(part.key, blob && (await imageOf(blob)));
  } catch {
    // The next round asks again, and tells whether the server is lost.
  }
}

function imageOf(blob) {
  return new Promise((resolve, reject) => {
    const image = Object.assign(new Image(), { alt: "The part", onload: () => resolve(image), onerror: reject });
    image.src = URL.createObjectURL(blob);
  });
}

export function forgetPicturesBut(parts) {
  for (const [key, picture] of pictures) {
    if (parts.some((part) => part?.key === key)) continue;
    if (picture) URL.revokeObjectURL(picture.src);
    pictures.delete(key);
  }
}
