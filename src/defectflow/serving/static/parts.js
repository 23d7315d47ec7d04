// A part as elements. Names come from clients and labels, so they only ever become text nodes.

export const VERDICTS = {
  OK: { word: "✓ OK", meaning: "Passed" },
  NG: { word: "✕ NG", meaning: "Reject this part" },
  REVIEW: { word: "? REVIEW", meaning: "A person must look at this part" },
  ERROR: { word: "! ERROR", meaning: "Not judged. Treat it as NG" },
};
const NOT_COUNTED = {
  good_class: "no defect",
  region: "outside the region",
  min_size: "too small to count",
  thresholds: "too faint to count",
  threshold: "too faint to count",
  review: "for review",
};
const MOST_FINDINGS = 5;
const MOST_CAPTIONS = 12;

/** Make an element. A child that is a string becomes text. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** Fill a container with the part's verdict beside its picture. */
export function showPart(container, part, picture) {
  const facts = Object.entries({
    Part: part.part_id,
    Station: part.station,
    File: part.file,
    Time: part.time,
    Version: part.version,
  })
    .filter(([, value]) => value !== null)
    .flatMap(([name, value]) => [element("dt", "", name), element("dd", "", String(value))]);
  const verdict = element(
    "div",
    "verdict",
    element("h1", "word", VERDICTS[part.verdict].word),
    element("p", "meaning", VERDICTS[part.verdict].meaning),
    element("ul", "", ...findings(part).map((text) => element("li", "", text))),
    element("dl", "", ...facts),
  );
  container.dataset.verdict = part.verdict;
  container.replaceChildren(verdict, withBoxes(part, picture));
}

export function showNoPart(container) {
  const words = [element("h1", "word", "Waiting"), element("p", "meaning", "No part since the server started")];
  container.dataset.verdict = "none";
  container.replaceChildren(element("div", "verdict", ...words), element("div", "picture"));
}

/** Make a button with the part's picture and a few words. */
export function card(part, picture) {
  const caption = element(
    "span",
    "caption",
    element("b", "", `${VERDICTS[part.verdict].word}  ${part.time}`),
    element("span", "", findings(part)[0] ?? "Nothing found"),
    element("span", "", part.part_id ?? part.file ?? "\u00a0"),
  );
  const button = element("button", "card", withBoxes(part, picture), caption);
  button.dataset.verdict = part.verdict;
  return button;
}

function findings(part) {
  const more = part.detections.length - MOST_FINDINGS;
  return [
    ...(part.error ? [part.error] : []),
    ...(part.missing ?? []).map((name) => `No ${name} is seen`),
    ...part.detections.slice(0, MOST_FINDINGS).map(described),
    ...(more > 0 ? [`${more} more`] : []),
  ];
}

function described(detection) {
  const size = detection.size_mm === undefined ? "" : `, ${Number(detection.size_mm.toPrecision(3))} mm`;
  const excuse = detection.rule ? ` (${NOT_COUNTED[detection.rule]})` : "";
  return `${detection.class} ${detection.score.toFixed(2)}${size}${excuse}`;
}

/** `picture` is null if there is none, and undefined while it is on its way. */
function withBoxes(part, picture) {
  if (!picture) return element("span", "picture", picture === null ? "No picture" : "Loading…");
  const boxes = part.detections.map((detection, rank) => box(detection, part.frame, rank < MOST_CAPTIONS));
  const frame = element("span", "frame", picture.cloneNode(), ...boxes.reverse()); // the first lies on top
  frame.style.setProperty("--ratio", picture.naturalWidth / picture.naturalHeight);
  return element("span", "picture", frame);
}

function box(detection, frame, hasCaption) {
  const [left, top, right, bottom] = detection.box.map((value, index) => (100 * value) / frame[index % 2]);
  const made = element("span", "box", ...(hasCaption ? [element("span", "", described(detection))] : []));
  Object.assign(made.style, { left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%` });
  made.classList.toggle("high", top < 6); // these three keep the caption inside the picture
  made.classList.toggle("low", bottom > 94);
  made.classList.toggle("right", left > 55);
  if (detection.rule) made.dataset.rule = detection.rule;
  return made;
}
