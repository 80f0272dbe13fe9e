// Keeps the parts of a page that are marked `data-live` current, by fetching the page again.

import { showTimes } from "./times.js";

const TIMEOUT_MS = 10000;
let timer;
let latest = 0;

/** The page as the manager has it now, or null if that is an error page or the sign-in form. */
export async function fetchPage(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status >= 500) throw new Error(response.statusText);
  if (!response.ok || response.redirected) return null;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  showTimes(page);
  return page;
}

export async function refresh() {
  const turn = ++latest;
  const page = await fetchPage(location.href).catch(() => undefined);
  if (turn !== latest) return;
  if (page === null && !document.querySelector("dialog[open]")) return location.reload();
  document.getElementById("offline").hidden = page !== undefined;
  if (page) adopt(page);
  schedule();
}

function adopt(page) {
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
  }
  document.title = page.title;
  Object.assign(document.body.dataset, page.body.dataset);
}

function schedule() {
  clearTimeout(timer);
  const seconds = Number(document.body.dataset.refresh);
  if (seconds && !document.hidden) timer = setTimeout(refresh, seconds * 1000);
}

/** Changes only what differs, so that focus, selections and open menus stay. */
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const keyOf = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const unused = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map((wanted) => {
    const kept = unused.get(keyOf(wanted))?.shift();
    if (kept) morph(kept, wanted);
    return kept ?? wanted;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  children.forEach((node, index) => {
    if (old.childNodes[index] !== node) old.insertBefore(node, old.childNodes[index] ?? null);
  });
}

export function keepCurrent() {
  showTimes(document);
  schedule();
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden && Number(document.body.dataset.refresh)) refresh();
  });
}
