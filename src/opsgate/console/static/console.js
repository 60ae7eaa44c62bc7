// Keeps a page with `data-live` up to date. Every page works without this.
"use strict";

let isLeaving = false;

// A form counts once anyway. This spares whoever taps twice the page that says so.
addEventListener("submit", (event) => {
  if (isLeaving) event.preventDefault();
  isLeaving = true;
  event.submitter?.setAttribute("aria-busy", "true");
  setTimeout(() => (isLeaving = false), 5000);
});

function replace(page, next) {
  const focused = document.activeElement;
  const href = focused.getAttribute("href");
  const scrolled = document.getElementById("output")?.scrollTop ?? 0;
  const said = page.querySelector("[data-announce]")?.textContent;
  for (const open of page.querySelectorAll("details[id][open]")) next.querySelector(`#${open.id}`)?.setAttribute("open", "");
  page.replaceWith(next);
  document.getElementById("output")?.scrollTo(0, scrolled);
  const same = document.getElementById(focused.id) ?? [...next.querySelectorAll("a")].find((a) => a.getAttribute("href") === href);
  same?.focus({ preventScroll: true });
  const says = next.querySelector("[data-announce]")?.textContent;
  if (says && says !== said) document.getElementById("announce").textContent = says;
}

async function update(page) {
  const response = await fetch(page.dataset.url + location.search, { signal: AbortSignal.timeout(10000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const next = fresh.getElementById("page");
  const refusal = document.getElementById("refusal")?.cloneNode(true);
  if (refusal) {
    refusal.removeAttribute("role"); // it has been read out once
    next.querySelector("main").prepend(refusal);
  }
  const words = (element) => element.textContent.replace(/\s+/g, "");
  if (!isLeaving && getSelection().isCollapsed && words(next) !== words(page)) {
    replace(page, next);
    document.title = fresh.title;
  }
}

async function follow() {
  for (let page; (page = document.querySelector("#page[data-live]")); ) {
    await new Promise((wake) => setTimeout(wake, page.dataset.live * 1000));
    if (document.hidden || isLeaving) continue;
    const isOffline = await update(page).then(() => false, () => true);
    document.body.classList.toggle("offline", isOffline);
  }
}

follow();
