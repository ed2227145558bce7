// Keeps the page current and adds its keys. All markup comes from the server, already escaped.
"use strict";

const REFRESH_MILLISECONDS = 2000;
// After this long with no answer the page says so, and after the next it asks anew.
const LATE_MILLISECONDS = 5000;
const GIVE_UP_MILLISECONDS = 30000;
const live = document.getElementById("live");
const stale = document.getElementById("stale");
const form = document.querySelector("form");
let latestRequest = 0;
let updated = new Date();
// What the server last sent, since a pressed button makes the page differ from that.
let shown = live.innerHTML;

function sayStale(why) {
  stale.hidden = !why;
  stale.textContent = why ? `As of ${updated.toISOString().slice(11, 19)} UTC: ${why}` : "";
}

async function refresh() {
  const request = ++latestRequest;
  const isLatest = () => request === latestRequest;
  const late = setTimeout(() => isLatest() && sayStale("waiting for an answer."), LATE_MILLISECONDS);
  let page = null;
  let silence = "probelight ui does not answer.";
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_MILLISECONDS) });
    if (response.status === 403) silence = "probelight ui was started again. Open the address that it printed.";
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // Said below.
  }
  clearTimeout(late);
  if (!isLatest()) return;

  // What was last known stays on show while the source is away.
  const fresh = page?.getElementById("live");
  const failure = fresh ? page.getElementById("failure")?.textContent : silence;
  if (failure) return sayStale(failure);
  const selection = getSelection();
  if (fresh.innerHTML !== shown && !selection.isCollapsed && live.contains(selection.anchorNode)) {
    return sayStale("paused while text is selected. Escape resumes.");
  }
  updated = new Date();
  sayStale("");
  if (fresh.innerHTML === shown) return;
  shown = fresh.innerHTML;
  document.title = page.title;
  const focused = live.contains(document.activeElement) && document.activeElement.id;
  live.replaceChildren(...fresh.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

// A view that is slow to make is asked for less often. One slow answer may have been a hang.
async function keepRefreshing(tookBefore) {
  const began = performance.now();
  if (!document.hidden) await refresh();
  const took = stale.hidden ? performance.now() - began : 0;
  setTimeout(keepRefreshing, Math.max(REFRESH_MILLISECONDS, 5 * Math.min(took, tookBefore)), took);
}

function move(step) {
  const rows = [...live.querySelectorAll("a.row")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.max(0, Math.min(next, rows.length - 1))]?.focus();
}

async function copy(button) {
  const fix = button.closest(".fix");
  const text = fix.querySelector("pre") ?? fix.querySelector("p");
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(text);
    button.textContent = "Press Ctrl-C";
  }
}

const keys = new Map([
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["/", () => form?.querySelector("input").focus()],
  ["f", () => document.getElementById("first")?.click()],
  ["c", () => live.querySelector("button.copy")?.click()],
  ["Escape", () => getSelection().removeAllRanges()],
]);
for (const tab of document.querySelectorAll("nav a")) keys.set(tab.ariaKeyShortcuts, () => tab.click());

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (form?.contains(event.target)) {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    event.target.blur();
    if (event.key === "Enter") move(1);
  } else if (keys.has(event.key)) {
    event.preventDefault();
    keys.get(event.key)();
  }
});

live.addEventListener("click", (event) => {
  if (event.target.matches("button.copy")) copy(event.target);
});

// A search may read the whole history, so it waits for a pause in the typing.
let typing;
form?.addEventListener("input", () => {
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(new FormData(form))}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 150);
});

setTimeout(keepRefreshing, REFRESH_MILLISECONDS, 0);
