// Keeps the page current and adds its keys. All markup comes from the server, already escaped.
// It is served after place.js, as one script.

const REFRESH_MILLISECONDS = 2000;
// After this long with no answer the page says so, and after the next it asks anew.
const LATE_MILLISECONDS = 5000;
const GIVE_UP_MILLISECONDS = 30000;
const COPIED_MILLISECONDS = 2000;
// The fields that go along to the other tabs.
const SCOPE = ["namespace", "since", "until"];
const stale = document.getElementById("stale");
const form = document.querySelector("form");
let latestRequest = 0;
let updated = new Date();
// What the server last sent, since a pressed button makes the page differ from that.
let shown = live.innerHTML;
// The address that the page on show was made for. Under another, there is no place to keep.
let shownFor = location.href;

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
  const isSamePage = shownFor === location.href;
  if (fresh.innerHTML === shown && isSamePage && !live.querySelector(".gone")) return;
  shown = fresh.innerHTML;
  document.title = page.title;
  shownFor = location.href;
  if (isSamePage) return update(fresh);
  const { focus } = notePlace();
  live.replaceChildren(...fresh.childNodes);
  sort.hidden = true;
  document.body.style.minHeight = "";
  if (focus) document.getElementById(focus)?.focus();
}

// A view that is slow to make is asked for less often. One slow answer may have been a hang.
async function keepRefreshing(tookBefore) {
  const began = performance.now();
  if (!document.hidden) await refresh();
  const took = stale.hidden ? performance.now() - began : 0;
  setTimeout(keepRefreshing, Math.max(REFRESH_MILLISECONDS, 5 * Math.min(took, tookBefore)), took);
}

function move(step) {
  const rows = [...live.querySelectorAll("a.row, section.story button.copy")];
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
  setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
}

function copyFocused() {
  const own = document.activeElement.closest(".fix, section.story");
  (own ?? live).querySelector("button.copy")?.click();
}

function sortAgain() {
  shownFor = null;
  refresh();
}

// A page with no filters, such as an incident's, hands on those of the page before it.
function carryScope() {
  if (form) {
    const fields = [...new FormData(form)].filter(([name, value]) => SCOPE.includes(name) && value);
    sessionStorage.setItem("scope", new URLSearchParams(fields));
  }
  for (const tab of document.querySelectorAll("nav a")) tab.search = sessionStorage.getItem("scope") ?? "";
}

const keys = new Map([
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["/", () => form?.querySelector("input").focus()],
  ["f", () => document.getElementById("first")?.click()],
  ["c", copyFocused],
  ["s", sortAgain],
  ["Escape", () => getSelection().removeAllRanges()],
]);
for (const tab of document.querySelectorAll("nav a")) keys.set(tab.ariaKeyShortcuts, () => tab.click());

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (form?.contains(event.target)) {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    event.target.blur();
    if (event.key === "Enter") enterList();
  } else if (keys.has(event.key)) {
    event.preventDefault();
    keys.get(event.key)();
  }
});

live.addEventListener("click", (event) => {
  if (event.target.matches("button.copy")) copy(event.target);
});

sort.addEventListener("click", sortAgain);

// A search may read the whole history, so it waits for a pause in the typing.
let typing;
form?.addEventListener("input", () => {
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(new FormData(form))}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 150);
  carryScope();
});

// Until the filter has been applied there is no row to go to, so the list is emptied meanwhile.
async function enterList() {
  clearTimeout(typing);
  if (shownFor !== location.href) {
    live.replaceChildren();
    while (shownFor !== location.href && stale.hidden) await refresh();
  }
  if (!live.contains(document.activeElement)) move(1);
}

carryScope();
setTimeout(keepRefreshing, REFRESH_MILLISECONDS, 0);
