// Every page works without this. It adds the theme switch, the "/" key and the live tail.
const MAX_ROWS = 2000;
const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

document.addEventListener("DOMContentLoaded", () => {
  document.querySelector("#theme")?.addEventListener("click", () => {
    const shown = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    localStorage.theme = root.dataset.theme = shown === "dark" ? "light" : "dark";
  });

  document.addEventListener("keydown", (event) => {
    const search = document.querySelector("[type=search]");
    if (event.key === "/" && search && !event.target.matches("input, select")) {
      event.preventDefault();
      search.focus();
    }
  });

  // Keeps unused filters out of the address, so that it is fit to share.
  document.querySelector(".filters")?.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });

  const live = document.querySelector("#live");
  if (live) {
    live.addEventListener("click", () => (live.ariaPressed = String(live.ariaPressed !== "true")));
    follow(live);
  }
});

async function follow(live) {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, 1000));
    if (live.ariaPressed !== "true") continue;
    const source = new URL(live.dataset.source, location);
    source.searchParams.set("after", live.dataset.cursor);
    const response = await fetch(source).catch(() => null);
    if (response?.redirected) return location.reload();
    live.textContent = response?.ok ? "Live tail" : "Reconnecting";
    if (!response?.ok) continue;
    live.dataset.cursor = response.headers.get("X-Cursor");
    const rows = document.querySelector("#records");
    rows.insertAdjacentHTML("afterbegin", await response.text());
    if (rows.children.length) document.querySelector(".empty")?.remove();
    while (rows.children.length > MAX_ROWS) rows.lastElementChild.remove();
  }
}
