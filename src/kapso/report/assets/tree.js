// The list of experiments, as a tree or in another order. Only the rows in sight exist.

const ROW = 32;
const SPARE_ROWS = 8;
const laneX = (lane) => 18 + 20 * lane;

/** The experiments that are listed, each one's row, and whether they are shown as the tree. */
let [listed, rowOf, asTree] = [[], new Map(), true];

function drawList() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const offset = $("list").scrollTop;
  const topmost = offset && listed[Math.floor(offset / ROW)];
  listed = campaign.experiments.filter((each) => words.every((word) => matches(each, word)));
  if (view.order === "latest") listed.sort((a, b) => b.id - a.id);
  if (view.order === "ranked") listed.sort(betterFirst);
  asTree = view.order === "tree" && !words.length;
  rowOf = new Map(listed.map((each, row) => [each.id, row]));
  showSwitch("orders", view.order);
  fill($("matches"), words.length && `${number(listed.length)} found`);
  $("rows").style.height = `${listed.length * ROW + 8}px`;
  // New rows above the reader must not push away what they are reading.
  if (topmost && rowOf.has(topmost.id)) $("list").scrollTop = rowOf.get(topmost.id) * ROW + (offset % ROW);
  drawRows();
}

function matches(each, word) {
  if (/^#\d+$/.test(word)) return each.id === Number(word.slice(1));
  return [ideaOf(each), each.reason, each.status, each.operator, each.agent].join(" ").toLowerCase().includes(word);
}

function betterFirst(a, b) {
  const standing = (each) => (each.mean == null ? 0 : each.feasible ? 2 : 1);
  return standing(b) - standing(a) || sign() * (b.mean - a.mean) || a.id - b.id;
}

function drawRows() {
  const list = $("list");
  const first = Math.max(0, Math.floor(list.scrollTop / ROW) - SPARE_ROWS);
  const shown = listed.slice(first, first + Math.ceil(list.clientHeight / ROW) + 2 * SPARE_ROWS);
  fill($("rows"), shown.map(rowElement), graph(shown, first));
  if (shown.some((each) => each.id === view.selected)) list.setAttribute("aria-activedescendant", `row-${view.selected}`);
  else list.removeAttribute("aria-activedescendant");
}

const laneOf = (each) => (asTree ? each.lane : 0);

function rowElement(each) {
  const row = rowOf.get(each.id);
  const attributes = {
    id: `row-${each.id}`,
    role: "option",
    "data-select": each.id,
    "aria-selected": each.id === view.selected,
    "aria-posinset": row + 1,
    "aria-setsize": listed.length,
    style: { top: `${row * ROW}px`, paddingLeft: `${laneX(laneOf(each)) + 16}px` },
  };
  return h(
    `div.row.${toneOf(each)}`,
    attributes,
    h("span.id.number", String(each.id)),
    h("span.clipped", ideaOf(each)),
    h("span.number", outcomeOf(each)),
  );
}

function graph(shown, first) {
  const height = shown.length * ROW;
  const y = (each) => (rowOf.get(each.id) - first + 0.5) * ROW;
  const edges = { side: new Set(), lead: new Set() };
  for (const each of asTree ? listed.slice(Math.max(1, first)) : []) {
    const parent = byId.get(each.parent);
    if (y(parent) > height) continue;
    const [x, end] = [laneX(parent.lane), Math.min(y(each), height + ROW)];
    const bend = each.lane === parent.lane ? `V${end}` : `V${end - 10}q0 10 10 10H${laneX(each.lane)}`;
    edges[trunk.has(each.id) ? "lead" : "side"].add(`M${x} ${Math.max(0, y(parent))}${bend}`);
  }
  return svg(
    "svg",
    { width: "100%", height, "aria-hidden": true, style: { top: `${first * ROW}px` } },
    Object.entries(edges).map(([kind, paths]) => svg(`path.edge.${kind}`, { d: [...paths].join("") })),
    shown.map((each) => glyph(each, laneX(laneOf(each)), y(each))),
  );
}

/** Each status has its own shape, so colour is not the only sign. */
function glyph(each, cx, cy) {
  const kind = `node.${toneOf(each)}`;
  if (each.status === "failed" || each.status === "invalid") {
    return [svg("circle.gap", { cx, cy, r: 7 }), svg(`path.${kind}`, { d: MARKS[each.status](cx, cy) })];
  }
  const r = each.status === "duplicate" ? 1.5 : trunk.has(each.id) ? 3.75 : 3;
  return [each.id === campaign.best && svg("circle.crown", { cx, cy, r: 7.5 }), svg(`circle.${kind}`, { cx, cy, r })];
}

function revealRow(id) {
  if (!rowOf.has(id)) return;
  const list = $("list");
  const top = rowOf.get(id) * ROW;
  const nearest = Math.min(top, Math.max(list.scrollTop, top + ROW + 8 - list.clientHeight));
  list.scrollTop = Math.abs(nearest - list.scrollTop) > 2 * ROW ? top - list.clientHeight / 2 : nearest;
}

function moveSelection(rows) {
  const row = rowOf.has(view.selected) ? rowOf.get(view.selected) + rows : 0;
  select(listed[Math.max(0, Math.min(listed.length - 1, row))]?.id);
}

function wireList() {
  const relist = () => {
    $("list").scrollTop = 0;
    drawList();
  };
  const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 15, PageUp: -15, End: Infinity, Home: -Infinity };
  wireSwitch("orders", "order", relist);
  $("search").oninput = relist;
  $("search").onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    select(listed[0]?.id);
    $("list").focus();
  };
  $("list").onscroll = drawRows;
  $("list").onkeydown = (event) => {
    if (!(event.key in steps)) return;
    event.preventDefault();
    moveSelection(steps[event.key]);
  };
  new ResizeObserver(drawRows).observe($("list"));
}
