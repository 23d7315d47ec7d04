// The operator's page: it asks the server for the line's state again and again, and shows it.

import { VERDICTS, card, element, showNoPart, showPart } from "./parts.js";
import { forgetPicturesBut, load, loadSome, pictures } from "./pictures.js";
import { TokenError, findToken, getState, hasToken, sendPhoto, setToken } from "./server.js";

const PAUSE_MS = 300;
const HIDDEN_PAUSE_MS = 2000;
const PICTURE_WAIT_MS = 200;
const IDLE_SECONDS = 60;
const CLOSER_LOOK_MS = 30_000;

const byId = (id) => document.getElementById(id);
let cards = new Map();
let lastShown = null;
let lastContact = null;
let dropped = null;
let closing;

async function follow() {
  for (;;) {
    try {
      const state = await getState();
      const parts = state.last ? [state.last, ...state.rejects] : [];
      // A verdict waits a moment for its picture, so that the two usually appear together.
      await Promise.race([loadSome(parts), sleep(PICTURE_WAIT_MS)]);
      show(state);
      forgetPicturesBut([...parts, dropped]);
    } catch (error) {
      showFailure(error);
    }
    await sleep(document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS);
  }
}

function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Tell apart all that a part can look like, so that elements are made anew only when they must be. */
function looks(part) {
  return `${part.key} ${part.time} ${pictures.has(part.key)}`;
}

function show(state) {
  const { model, version, checksum } = state.model;
  setText("model", version === null ? "not registered" : `${model}, version ${version}`);
  setText("checksum", `checksum ${checksum.slice(0, 12)}`);
  setText("clock", state.time);
  byId("forget").hidden = !hasToken();
  showWarnings(state.warnings);
  showLast(state.last, state.idle_seconds);
  showRejects(state.rejects);
  showCounts(state.shift, state.earlier_shift);
  lastContact = state.time;
  setMode("live", state.last ? VERDICTS[state.last.verdict].word : "Waiting");
}

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function setMode(mode, title) {
  if (mode !== "live") byId("closer-look").close();
  document.body.dataset.mode = mode;
  document.title = `${title} - Defectflow`;
}

function showFailure(error) {
  if (error instanceof TokenError) {
    const wasLocked = document.body.dataset.mode === "locked";
    setText("token-problem", hasToken() ? "That token is wrong." : "");
    setMode("locked", "Token needed");
    if (!wasLocked) byId("token").focus();
  } else {
    const since = lastContact ? `The last contact was at ${lastContact}. ` : "";
    setText("lost-since", `${since}It keeps trying.`);
    setMode("lost", "NO CONNECTION");
  }
}

function showWarnings(warnings) {
  const texts = warnings.map((warning) => `⚠ ${warning}`);
  if (byId("warnings").textContent === texts.join("")) return;
  byId("warnings").replaceChildren(...texts.map((text) => element("li", "", text)));
}

function showLast(part, idleSeconds) {
  const isIdle = part !== null && idleSeconds >= IDLE_SECONDS;
  const wanted = part ? `${looks(part)} ${isIdle && Math.floor(idleSeconds / 60)}` : "none";
  if (wanted === lastShown) return;
  lastShown = wanted;
  byId("last").classList.toggle("idle", isIdle);
  if (!part) return showNoPart(byId("last"));
  showPart(byId("last"), part, pictures.get(part.key));
  if (isIdle) byId("last").querySelector(".meaning").textContent = `No part for ${duration(idleSeconds)}`;
}

function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  return minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`;
}

function showCounts(shift, earlier) {
  const total = sum(shift.counts);
  const rows = Object.entries(shift.counts).map(([verdict, count]) => {
    const share = total ? `${((100 * count) / total).toFixed(1)}%` : "";
    return countRow(verdict, VERDICTS[verdict].word, count, share);
  });
  setText("shift", `This shift, since ${shift.since}`);
  byId("counts").replaceChildren(countRow("all", "Parts", total, ""), ...rows);
  const passed = earlier && `${earlier.counts.OK.toLocaleString()} of ${sum(earlier.counts).toLocaleString()}`;
  setText("earlier-shift", earlier ? `In the shift from ${earlier.since}, ${passed} were OK.` : "");
}

function sum(counts) {
  return Object.values(counts).reduce((total, count) => total + count, 0);
}

function countRow(verdict, name, count, share) {
  const figures = [element("dd", "", count.toLocaleString()), element("dd", "quiet", share)];
  const row = element("div", "", element("dt", "", name), ...figures);
  row.dataset.verdict = verdict;
  return row;
}

function showRejects(parts) {
  if (parts.map(looks).join() === [...cards.keys()].join()) return;
  cards = new Map(parts.map((part) => [looks(part), cards.get(looks(part)) ?? cardThatOpens(part)]));
  byId("rejects").replaceChildren(...cards.values());
}

function cardThatOpens(part) {
  const button = card(part, pictures.get(part.key));
  button.onclick = async () => {
    await load(part);
    showPart(byId("earlier"), part, pictures.get(part.key) ?? null);
    byId("closer-look").showModal();
    clearTimeout(closing);
    closing = setTimeout(() => byId("closer-look").close(), CLOSER_LOOK_MS);
  };
  return button;
}

async function judge(files) {
  for (const file of files) {
    byId("dropped").replaceChildren(element("p", "", `Judging ${file.name}…`));
    try {
      dropped = await sendPhoto(file);
      await load(dropped);
      byId("dropped").replaceChildren(cardThatOpens(dropped));
    } catch (error) {
      byId("dropped").replaceChildren(element("p", "", `⚠ ${file.name} was not judged. ${error.message}`));
      return;
    }
  }
}

byId("photo").onchange = (event) => {
  judge([...event.target.files]);
  event.target.value = ""; // so that the same file can be chosen again
};
// The whole page takes a drop: beside the target, the browser would leave the page to show the file.
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (document.body.dataset.mode === "live") judge([...event.dataTransfer.files]);
};
document.ondragstart = (event) => event.preventDefault(); // the page's own picture must not be dropped as a part
byId("locked").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  byId("token").value = "";
};
byId("forget").onclick = () => {
  setToken("");
  location.reload();
};
window.onhashchange = findToken;

findToken();
follow();
