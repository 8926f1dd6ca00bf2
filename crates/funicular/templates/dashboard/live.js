// Keeps a page up to date, and lets the arrow keys move in the grid. Each page is whole without this.
"use strict";

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;

/**
 * Changes only what differs, so that focus, typing, selection and open rows stay as they are.
 * @param {Node} shown
 * @param {Node} fresh
 * @returns {void}
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element) || shown.tagName !== fresh.tagName) {
    shown.parentNode?.replaceChild(fresh, shown);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  after.forEach((child, place) => (place < before.length ? patch(before[place], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

/**
 * @param {string | null} tag Of the page as it was last shown.
 * @returns {Promise<string | null>} Its tag now.
 */
async function refresh(tag) {
  const answer = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!answer.ok) throw new Error(`the server answered ${answer.status}`);
  if (answer.headers.get("ETag") === tag) return tag;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const part of ["nav", "main"]) {
    const [shown, fresh] = [document.querySelector(part), page.querySelector(part)];
    if (shown && fresh) patch(shown, fresh);
  }
  document.title = page.title;
  return answer.headers.get("ETag");
}

/**
 * @param {HTMLElement} status
 * @param {HTMLElement} button
 * @returns {Promise<never>}
 */
async function follow(status, button) {
  /** @type {string | null} */
  let tag = null;
  let [isHeld, heard] = [false, new Date()];
  /** @param {string} text */
  const say = (text) => status.textContent !== text && (status.textContent = text);
  button.hidden = false;
  button.addEventListener("click", () => {
    isHeld = !isHeld;
    button.textContent = isHeld ? "Resume updates" : "Pause updates";
    say(isHeld ? "paused" : "live");
  });
  say("live");
  for (;;) {
    await new Promise((wake) => setTimeout(wake, EVERY_MS));
    if (isHeld || document.hidden) continue;
    try {
      tag = await refresh(tag);
      heard = new Date();
      say(isHeld ? "paused" : "live");
    } catch {
      say(`OUT OF DATE: no news since ${heard.toISOString().slice(11, 19)} UTC`);
    }
  }
}

/**
 * @param {KeyboardEvent} event
 * @returns {void}
 */
function move(event) {
  const cell = event.target;
  const grid = cell instanceof HTMLElement ? cell.closest(".grid") : null;
  if (!grid || event.altKey || event.ctrlKey || event.metaKey) return;
  const cells = [...grid.querySelectorAll("a")];
  const here = cells.findIndex((it) => it === cell);
  const row = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  /** @type {Record<string, number>} */
  const places = {
    ArrowLeft: here - 1,
    ArrowRight: here + 1,
    ArrowUp: here - row,
    ArrowDown: here + row,
    Home: 0,
    End: cells.length - 1,
  };
  if (!(event.key in places)) return;
  event.preventDefault();
  cells[places[event.key]]?.focus();
}

const [liveStatus, holdButton] = [document.getElementById("live"), document.getElementById("hold")];
if (liveStatus && holdButton) void follow(liveStatus, holdButton);
document.addEventListener("keydown", move);
