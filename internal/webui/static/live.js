// Keeps a page current by fetching it again, and replacing the sections that have changed.
"use strict";

const pause = 2000;
const main = document.querySelector("main");
const live = document.getElementById("live");
let updated = new Date();

// inUse says whether the reader is typing in a section, or has selected some of its text.
function inUse(section) {
  const selection = getSelection();
  return (section.matches("form") && section.contains(document.activeElement)) ||
    (!selection.isCollapsed && selection.containsNode(section, true));
}

// replace keeps the keyboard's focus and the scrolling.
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, i) => { box.scrollLeft = scrolled[i] ?? 0; });
  [...fresh.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

function show(page) {
  document.title = page.title;
  const sections = [...page.querySelector("main").children];
  for (const old of [...main.children]) {
    if (!sections.some((fresh) => fresh.id === old.id)) old.remove();
  }
  sections.forEach((fresh, i) => {
    const old = main.children[i];
    if (old?.id !== fresh.id) main.insertBefore(fresh, old ?? null);
    else if (!old.isEqualNode(fresh) && !inUse(old)) replace(old, fresh);
  });
}

function report(text, stale) {
  if (live.textContent !== text) live.textContent = text;
  live.classList.toggle("stale", stale);
}

async function refresh() {
  try {
    if (document.hidden) return;
    const response = await fetch(location.href, { signal: AbortSignal.timeout(60000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page.getElementById("live")) throw new Error("a proxy has answered in the console's place");
    show(page);
    updated = new Date();
    report("Live", false);
  } catch {
    report(`No answer since ${updated.toISOString().slice(11, 19)}`, true);
  } finally {
    setTimeout(refresh, pause);
  }
}

report("Live", false);
setTimeout(refresh, pause);
