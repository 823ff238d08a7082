// These files are joined into one module. Text from a campaign only ever becomes a text node.

const $ = (id) => document.getElementById(id);

/** The campaign, and its experiments by id. */
let campaign, byId;
/** The experiments from the baseline to the best one. */
let trunk;
/** What the reader has chosen. It outlives each update of a live page. */
const view = { selected: 0, axis: "experiments", order: "tree", tab: "diff", unfolded: {} };

/** Makes an element, as in h("p.faint", { title }, "text"). Empty children are left out. */
const h = (...parts) => build("http://www.w3.org/1999/xhtml", ...parts);
const svg = (...parts) => build("http://www.w3.org/2000/svg", ...parts);

function build(namespace, selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element[name] = value;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(3).filter(Boolean));
  return element;
}

const filled = new Map();

/** Leaves the element alone if nothing changed, so that an update takes no focus or selection. */
function fill(element, ...children) {
  const fresh = h("div", ...children);
  if (filled.get(element) === fresh.innerHTML) return;
  filled.set(element, fresh.innerHTML);
  element.replaceChildren(...fresh.childNodes);
}

function wireSwitch(id, key, redraw) {
  for (const button of $(id).children) {
    button.onclick = () => {
      view[key] = button.value;
      redraw();
    };
  }
}

function showSwitch(id, value) {
  for (const button of $(id).children) button.ariaPressed = button.value === value;
}

function number(value, digits = 6) {
  if (value == null) return "unknown";
  const size = Math.abs(value);
  if (size && (size < 1e-5 || size >= 1e15)) return Number(value.toPrecision(digits)).toExponential();
  const whole = Math.ceil(Math.log10(size + 1));
  return (value + 0).toLocaleString("en", { maximumSignificantDigits: Math.max(digits, whole) });
}

/** Writes this campaign's scores, with the same decimals, so that they line up. */
let score;

/** A noisy score has fewer digits that mean something, but any score has enough to show the gain. */
function scoreFormat() {
  const { final_score: after, baseline_score: before } = campaign.verdict;
  const size = Math.abs(after || before || 1);
  const magnitude = (value) => Math.floor(Math.log10(Math.abs(value)));
  const needed = before != null && after != null && after !== before ? 2 + magnitude(size) - magnitude(after - before) : 0;
  const digits = Math.min(15, Math.max(campaign.noise === "noisy" ? 4 : 6, needed));
  const scores = [after, before, ...campaign.experiments.map((each) => each.mean)].filter(Boolean);
  let places = Math.max(0, Math.min(20, digits - 1 - magnitude(size)));
  while (places && scores.every((value) => Number(value.toFixed(places - 1)) === value)) places--;
  const fixed = new Intl.NumberFormat("en", { minimumFractionDigits: places, maximumFractionDigits: places });
  const alike = (value) => size > 1e-5 && size < 1e15 && Math.abs(Math.log10(Math.abs(value) / size)) < 1;
  return (value) => (alike(value) ? fixed.format(value) : number(value, digits));
}

const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
/** Only a plain word is changed, and not the name of a file. */
const capital = (text) => text.replace(/^[a-z](?=[a-z]*( |$))/, (letter) => letter.toUpperCase());
const dollars = (value) => `$${value && value < 0.1 ? number(value, 2) : value.toFixed(2)}`;

function duration(seconds) {
  if (seconds >= 7200) return `${number(seconds / 3600, 2)} h`;
  return seconds >= 120 ? `${number(seconds / 60, 2)} min` : `${number(seconds, 2)} s`;
}

const sign = () => (campaign.objective?.direction === "minimize" ? -1 : 1);
const nameOf = (id) => (id ? `#${id}` : "baseline");
const doing = (each) => campaign.workers[`experiment ${each.id}`];
const ideaOf = (each) => each.summary || (each.id ? doing(each) ?? "No summary" : "The starting code");
const statusOf = (each) => (each.status === "unfinished" && doing(each) ? "running" : each.status);
const outcomeOf = (each) => (each.mean == null ? statusOf(each) : score(each.mean));
const toneOf = (each) => (trunk.has(each.id) && each.mean != null ? "lead" : each.status);

const pill = (tone, text) => h(`span.pill.${tone}`, text);
const empty = (text) => h("p.empty", text);
const link = (id) => h("button.chip", { "data-go": id }, nameOf(id));

function links(ids, most = 14) {
  const rest = ids.length - most;
  return [ids.slice(0, most).map(link), rest > 0 && h("span", `and ${number(rest)} more`)];
}
