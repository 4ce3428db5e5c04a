// Keeps a page current. It fetches the page again and changes only the nodes that differ, so
// typing, focus, selected text and scrolling all stay as they are.
"use strict";

const pause = 2000;
const main = document.querySelector("main");
const live = document.getElementById("live");
let updated = new Date();

// keyOf does not read node.id, which in a form is the field of that name.
const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name); // The reader opens a <details>.
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

// patchChildren pairs each fresh child with the first old one of its key that is still free.
// Moving an element would end a selection in it, so only those that are out of order move, and
// the text between them is then put in its place.
function patchChildren(old, fresh) {
  const free = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = free.get(keyOf(child))?.shift();
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  for (const gone of [...free.values()].flat()) gone.remove();
  wanted.filter((node) => node instanceof Element).forEach((element, i) => {
    if (old.children[i] !== element) old.insertBefore(element, old.children[i] ?? null);
  });
  wanted.forEach((node, i) => {
    while (node instanceof Element && old.childNodes[i] !== node) old.childNodes[i].remove();
    if (old.childNodes[i] !== node) old.insertBefore(node, old.childNodes[i] ?? null);
  });
}

function show(page) {
  const focused = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  document.title = page.title;
  patchChildren(main, page.querySelector("main"));
  // A link that has moved takes the focus with it.
  if (focused && document.activeElement.getAttribute("href") !== focused) {
    [...main.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
}

function report(text, stale) {
  if (live.textContent !== text) live.textContent = text;
  document.body.classList.toggle("stale", stale);
}

async function refresh() {
  // An answer that is slow to come leaves the page as old as one that never does.
  const silence = () => report(`No answer since ${updated.toISOString().slice(11, 19)}`, true);
  const slow = setTimeout(silence, 10000);
  try {
    if (document.hidden) return report("Paused", true); // It is old when the reader comes back to it.
    const response = await fetch(location.href, { signal: AbortSignal.timeout(150000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("live")) throw new Error("a proxy has answered in the console's place");
    if (response.redirected) history.replaceState(null, "", response.url); // The latest run is pinned once there is one.
    show(page);
    updated = new Date();
    report("Live", false);
  } catch {
    silence();
  } finally {
    clearTimeout(slow);
    setTimeout(refresh, pause);
  }
}

report("Live", false);
setTimeout(refresh, pause);
