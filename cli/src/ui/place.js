// Keeps the reader's place while the page changes: the order of the cards, the focus and what is in view.
"use strict";

const LINGER_MILLISECONDS = 60000;
const live = document.getElementById("live");
const sort = document.getElementById("sort");

const cardsIn = (root) => [...(root.querySelector("#cards")?.children ?? [])];
const landmarks = () => [...live.querySelectorAll("[id]:not(#cards), h1, h2")];
const nameOf = (element) => element.id || element.textContent;

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// Where the landmarks were to be put last time. Scrolling rounds to a pixel, which would add up to a drift.
let meantTops = new Map();

function topOf(element) {
  const [top, meant] = [element.getBoundingClientRect().top, meantTops.get(nameOf(element))];
  return Math.abs(top - meant) <= 1 ? meant : top;
}

// Several landmarks are noted, since the first may be gone by the time that it is looked for.
function notePlace() {
  const focus = live.contains(document.activeElement) ? document.activeElement : null;
  const anchors = [focus, ...landmarks()].filter((it) => it && isInView(it)).slice(0, 8);
  return {
    order: cardsIn(live).map((card) => card.id),
    focus: focus?.id,
    anchors: scrollY > 0 ? anchors.map((it) => [nameOf(it), topOf(it)]) : [],
    opened: [...live.querySelectorAll("details[open]")].map((details) => details.id),
  };
}

function restorePlace({ focus, anchors, opened }) {
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (focus) document.getElementById(focus)?.focus({ preventScroll: true });
  const byName = new Map(landmarks().map((it) => [nameOf(it), it]));
  const [name, top] = anchors.find(([name]) => byName.has(name)) ?? [];
  if (name === undefined) return;
  meantTops = new Map(anchors);
  const target = scrollY + byName.get(name).getBoundingClientRect().top - top;
  // A page that has become shorter could not be scrolled as far.
  document.body.style.minHeight = `${target + innerHeight}px`;
  scrollTo(0, target);
}

// Known cards stay in this order. A new one goes after the card that it follows in the server's order.
function keepOrder(root, order, lingering = []) {
  const ranked = cardsIn(root);
  const byId = new Map([...lingering, ...ranked].map((card) => [card.id, card]));
  const cards = order.map((id) => byId.get(id)).filter(Boolean);
  ranked.forEach((card, at) => {
    if (!cards.includes(card)) cards.splice(cards.indexOf(ranked[at - 1]) + 1, 0, card);
  });
  root.querySelector("#cards")?.replaceChildren(...cards);
  sort.hidden = cards.filter((card) => ranked.includes(card)).every((card, at) => card === ranked[at]);
}

// A copy of a card or a row that the server no longer sends.
function asGone(element) {
  const copy = element.cloneNode(true);
  copy.dataset.goneAt ??= Date.now();
  copy.classList.add("gone", "over");
  for (const state of copy.querySelectorAll(".state")) state.textContent = "no longer in this list";
  return copy;
}

// Takes a newer version of the same page. What has left it stays for a while, and while it has the focus.
function update(fresh) {
  const place = notePlace();
  const ids = new Set([...fresh.querySelectorAll("[id]")].map((it) => it.id));
  const focus = document.activeElement;
  const stays = (card) =>
    card.contains(focus) || Date.now() - (card.dataset.goneAt ?? Date.now()) < LINGER_MILLISECONDS;
  // A card whose incident is now the effect of another has only moved.
  const hasLeft = (card) => !ids.has(card.id) && !ids.has(card.querySelector("a.row").id);
  const lingering = cardsIn(live).filter((card) => hasLeft(card) && stays(card)).map(asGone);
  for (const row of lingering.flatMap((card) => [...card.querySelectorAll("[id]")])) {
    if (ids.has(row.id)) row.remove();
  }
  if (place.focus && !ids.has(place.focus) && focus.matches("a.row")) {
    cardsIn(fresh).find((card) => card.id === focus.closest(".story")?.id)?.append(asGone(focus));
  }
  keepOrder(fresh, place.order, lingering);
  live.replaceChildren(...fresh.childNodes);
  restorePlace(place);
}

addEventListener("pagehide", () => {
  sessionStorage.setItem(`place ${location.pathname}`, JSON.stringify([location.href, notePlace()]));
});

history.scrollRestoration = "manual";
if (["back_forward", "reload"].includes(performance.getEntriesByType("navigation")[0]?.type)) {
  const [address, place] = JSON.parse(sessionStorage.getItem(`place ${location.pathname}`)) ?? [];
  if (address === location.href) {
    keepOrder(live, place.order);
    restorePlace(place);
  }
}
