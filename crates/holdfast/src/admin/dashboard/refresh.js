// Fetches the page again and again, and puts its new contents in place of the old.

const PERIOD_MS = 2000;
const PATIENCE_MS = 10000;

/** @returns {Promise<void>} */
async function refresh() {
  // An address with a password in it cannot be fetched.
  const address = location.origin + location.pathname + location.search;
  const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const text = await answer.text();
  const main = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  if (!answer.ok || !main) {
    throw new Error(text);
  }
  const offsets = Array.from(document.querySelectorAll(".scroll"), (table) => table.scrollLeft);
  document.querySelector("main")?.replaceWith(main);
  for (const [index, table] of main.querySelectorAll(".scroll").entries()) {
    table.scrollLeft = offsets[index] ?? 0;
  }
}

/** @param {string} trouble Empty if there is none. */
function tell(trouble) {
  const notice = document.getElementById("trouble");
  if (notice) {
    notice.textContent = trouble;
    notice.hidden = trouble === "";
  }
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  // Somebody may be copying a name.
  if (!document.hidden && getSelection()?.isCollapsed !== false) {
    await refresh().then(
      () => tell(""),
      (error) => tell(`These figures are old: ${error.message}`),
    );
  }
}

export {};
