// Selection, keys, the theme and, for the live page, updates.

const POLL_MILLISECONDS = 2000;

function load(data) {
  campaign = data;
  byId = new Map(campaign.experiments.map((each) => [each.id, each]));
  score = scoreFormat();
  trunk = new Set();
  for (let id = campaign.best; id != null; id = byId.get(id).parent) trunk.add(id);
  if (!byId.has(view.selected)) view.selected = campaign.best;
  drawVerdict();
  drawChart();
  drawSections();
  drawList();
  drawInspector();
}

function select(id) {
  if (!byId.has(id)) return;
  view.selected = id;
  revealRow(id);
  drawRows();
  drawChart();
  drawInspector();
  history.replaceState(null, "", `#${id}`);
}

/** Selects from elsewhere on the page, and brings the reader along. */
function goTo(id) {
  if (!byId.has(id)) return;
  select(id);
  $("list").focus({ preventScroll: true });
  $("inspector").scrollIntoView({ block: "nearest" });
}

const idInAddress = () => (/^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : null);

const SHORTCUTS = {
  j: () => moveSelection(1),
  k: () => moveSelection(-1),
  p: () => select(byId.get(view.selected).parent),
  b: () => select(campaign.best),
  "/": () => $("search").focus(),
};

function wirePage() {
  document.onclick = ({ target }) => {
    const data = target.closest("[data-go], [data-select]")?.dataset;
    if (data) data.go ? goTo(Number(data.go)) : select(Number(data.select));
  };
  document.onkeydown = (event) => {
    const typing = event.target === $("search") || event.ctrlKey || event.metaKey || event.altKey;
    if (typing || !SHORTCUTS[event.key]) return;
    event.preventDefault();
    SHORTCUTS[event.key]();
  };
  window.onhashchange = () => goTo(idInAddress());
  $("theme").onclick = () => {
    const { dataset } = document.documentElement;
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = dark ? "light" : "dark";
  };
}

/** Null when the server does not answer. */
function fetchJson(name) {
  return fetch(name)
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
}

async function poll() {
  if (!document.hidden) {
    const data = await fetchJson("campaign.json");
    data ? load(data) : showState("warn", "Disconnected");
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

view.selected = idInAddress();
load(JSON.parse($("campaign").textContent));
revealRow(view.selected);
wirePage();
wireChart();
wireList();
wireInspector();
if (!campaign.details) setTimeout(poll, POLL_MILLISECONDS);
