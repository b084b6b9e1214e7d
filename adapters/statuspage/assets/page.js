"use strict";
// Keeps the page up to date: fetches it again, and changes only what differs, so that
// the focus, the scroll position and a half-typed search stay as they are.

const refreshEvery = 2000;
const requestTimeout = 5000;
const pauseButton = document.getElementById("pause");
const offline = document.getElementById("offline");
let paused = false;

// An element is reused only for one with the same key, so a focused link keeps its target.
const keyOf = (node) => node.nodeName + " " + (node.dataset?.key ?? "");

function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, fresh);
}

function updateChildren(parent, fresh) {
  const unused = [...parent.childNodes];
  const children = [...fresh.childNodes].map((freshChild) => {
    const i = unused.findIndex((child) => keyOf(child) === keyOf(freshChild));
    if (i < 0) return freshChild;
    const [child] = unused.splice(i, 1);
    update(child, freshChild);
    return child;
  });
  for (const child of unused) child.remove();
  children.forEach((child, i) => {
    if (parent.childNodes[i] !== child) parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
}

// An update would change the text that the viewer is about to copy.
const holdingStill = () => paused || !getSelection().isCollapsed;

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(requestTimeout) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.getElementById("live")) throw new Error("status " + response.status);
  if (holdingStill()) return;

  const focused = document.activeElement;
  for (const id of ["sources", "updated", "live"]) update(document.getElementById(id), fresh.getElementById(id));
  document.title = fresh.title;
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // Its row has moved.
}

// The notice floats, so it is in view at any scroll position, and moves no selected text.
function showStale(cause, failed) {
  const text = cause && `${cause}. This is the state at ${document.getElementById("updated").textContent}.`;
  offline.hidden = !text;
  offline.className = failed ? "notice bad" : "notice warn";
  if (offline.textContent !== text) offline.textContent = text;
  document.body.classList.toggle("outdated", failed);
}

async function poll() {
  if (!document.hidden) {
    try {
      if (!paused) await refresh();
      showStale(paused ? "Updates are paused" : holdingStill() ? "Updates wait while text is selected" : "", false);
    } catch (error) {
      showStale(`Cannot update (${error.message})`, true);
    }
  }
  setTimeout(poll, refreshEvery);
}

pauseButton.hidden = false;
pauseButton.addEventListener("click", () => {
  paused = !paused;
  pauseButton.textContent = paused ? "Resume updates" : "Pause updates";
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && event.target.nodeName !== "INPUT") {
    event.preventDefault();
    document.querySelector("input[type=search]").focus();
  }
});

// A reload or a bookmark should not report an action again.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  address.searchParams.delete("count");
  history.replaceState(null, "", address);
}

setTimeout(poll, refreshEvery);
