// Keeps the page current and adds its keys. All markup comes from the server, already escaped.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const live = document.getElementById("live");
const stale = document.getElementById("stale");
const form = document.querySelector("form");
let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  let page;
  try {
    const response = await fetch(location.href);
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    page = null;
  }
  if (request !== latestRequest) return;

  // What was last known stays on show while the source is away.
  const fresh = page?.getElementById("live");
  const failure = fresh ? page.getElementById("failure")?.textContent : "probelight ui has stopped";
  stale.hidden = !failure;
  stale.textContent = failure ? `Not up to date: ${failure}` : "";
  const selection = getSelection();
  const isCopying = !selection.isCollapsed && live.contains(selection.anchorNode);
  if (failure || isCopying || fresh.innerHTML === live.innerHTML) return;
  const focused = live.contains(document.activeElement) && document.activeElement.id;
  live.replaceChildren(...fresh.childNodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function keepRefreshing() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  // A view that is slow to make is asked for less often.
  setTimeout(keepRefreshing, Math.max(REFRESH_MILLISECONDS, 5 * (performance.now() - began)));
}

function move(step) {
  const rows = [...live.querySelectorAll("a.row")];
  const next = rows.indexOf(document.activeElement) + step;
  rows[Math.max(0, Math.min(next, rows.length - 1))]?.focus();
}

const keys = new Map([
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["/", () => document.getElementById("text")?.focus()],
  ["i", () => location.assign("/")],
  ["a", () => location.assign("/agents")],
]);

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

form?.addEventListener("input", () => {
  history.replaceState(null, "", `/?${new URLSearchParams(new FormData(form))}`);
  refresh();
});

setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
