const $ = id => document.getElementById(id);
const { items, pictures, scales } = JSON.parse($("data").textContent);
const filters = $("filters").elements, scaleOf = new Map(scales);
const PER_PAGE = { images: 60, cases: 12 }, PER_CASE = 60;
const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;
const byCase = new Map();
for (const item of items) byCase.get(item.case)?.push(item) ?? byCase.set(item.case, [item]);
let found = [], entries = [], page = 0, enlarged;

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

function picture(number, alt) {
  const name = pictures[number]?.[0];
  if (!name) return make("div", "unreadable", number === null ? "No image" : "Cannot be read");
  return Object.assign(new Image(), { loading: "lazy", src: `gallery-pictures/${name}`, alt });
}

function opener(item, ...children) {
  return Object.assign(make("button", "open", ...children), { onclick: () => enlarge(item) });
}

const number = value => String(Math.round(value * 1000) / 1000);
const pathOf = image => image !== null && make("p", "path", pictures[image][1]);
const valueIn = values => Object.hasOwn(values, filters.score.value) ? values[filters.score.value] : undefined;

function scoreLine(name, value) {
  const text = value === undefined ? "no score" : `${number(value)} (${scaleOf.get(name)})`;
  return make("p", "score", `${name}: ${text}`);
}

function details(item, everything) {
  const gap = valueIn(item.disagreements);
  const chosen = filters.score.value, others = Object.entries(item.scores).filter(([name]) => name !== chosen);
  const scores = [[chosen, valueIn(item.scores)], ...everything ? others : []];
  return [
    make("p", "", make("strong", "", [item.model, item.subject].filter(Boolean).join(" · "))),
    ...scores.map(([name, value]) => scoreLine(name, value)),
    gap !== undefined && make("p", "", `Disagreement: ${number(gap)}`),
    item.copy && make("p", "copy", "A copy of the reference"),
    everything && item.prompt && make("p", "", `Prompt: ${item.prompt}`),
    ...item.remarks.slice(0, everything ? undefined : 2).map(([head, text]) => {
      const shown = everything || !(text?.length > 160) ? text : `${text.slice(0, 160)}…`;
      return make("p", "", head, shown && `. ${shown}`);
    }),
    pathOf(item.image),
  ];
}

function imageCard(item) {
  const reference = item.references.slice(0, 1).map(image => picture(image, "Reference"));
  const both = make("div", "both", ...reference, picture(item.image, "Generated"));
  return make("article", "", opener(item, both), ...details(item));
}

// The models take turns, with their worst images first, so that all are shown if there are many.
function sideBySide(name) {
  const members = byCase.get(name);
  const turns = new Map(), turn = new Map();
  for (const item of members.toSorted(by(item => valueIn(item.scores), 1))) {
    turn.set(item, turns.get(item.model) ?? 0);
    turns.set(item.model, turn.get(item) + 1);
  }
  return members.toSorted((a, b) => turn.get(a) - turn.get(b) || inOrder(a.model, b.model));
}

function caseSection(name) {
  const members = sideBySide(name), [first] = members;
  const cards = [
    ...first.references.map(image =>
      make("figure", "", opener(first, picture(image, "Reference")), "Reference", pathOf(image))),
    ...members.slice(0, PER_CASE).map(item =>
      make("article", "", opener(item, picture(item.image, "Generated")), ...details(item))),
  ];
  const more = members.length > PER_CASE && `${PER_CASE} of ${members.length} images are shown.`;
  const title = [name, first.prompt].filter(Boolean).join(" · ");
  return make("section", "", make("h2", "", title), make("div", "cards case", ...cards), more);
}

function enlarge(item) {
  enlarged = item;
  const figure = (image, title) => make("figure", "", picture(image, title), title, pathOf(image));
  const [first, ...others] = item.references.map(image => figure(image, "Reference"));
  $("enlarged").replaceChildren(
    make("div", "large", first, figure(item.image, "Generated")),
    make("div", "", ...details(item, true).slice(0, -1)),
    make("div", "large", ...others),
  );
  if ($("viewer").open) return;
  $("viewer").showModal();
  // So that Back closes the image. One that the address names has no page behind it to go back to.
  if (!new URLSearchParams(location.hash.slice(1)).has("image")) history.pushState("enlarged", "");
}

function step(by) {
  if (!by) return;
  const order = filters.view.value === "cases" ? entries.flatMap(sideBySide) : found;
  const item = order[order.indexOf(enlarged) + by];
  if (item) enlarge(item);
}

// An image that has no value comes last, in either direction.
function by(value, sign) {
  return (a, b) => (sign * (value(a) ?? sign * Infinity) - sign * (value(b) ?? sign * Infinity)) || 0;
}

const ORDERS = {
  lowest: by(item => valueIn(item.scores), 1),
  highest: by(item => valueIn(item.scores), -1),
  disagreement: by(item => valueIn(item.disagreements), -1),
  subject: (a, b) => inOrder(a.subject, b.subject),
  model: (a, b) => inOrder(a.model, b.model),
};

function search(wantedPage) {
  const { model, subject, min, max, gap, only, text, sort, view } = Object.fromEntries(new FormData($("filters")));
  const words = item => [item.case, item.prompt, pictures[item.image]?.[1], item.remarks].join().toLowerCase();
  found = items.filter(item => {
    const score = valueIn(item.scores);
    return (!model || item.model === model) && (!subject || item.subject === subject)
      && (!min || score >= +min) && (!max || score <= +max) && (!gap || valueIn(item.disagreements) >= +gap)
      && (only !== "copies" || item.copy) && (only !== "unscored" || score === undefined)
      && (!text || words(item).includes(text.toLowerCase()));
  }).sort(ORDERS[sort]);
  entries = view === "cases" ? [...new Set(found.map(item => item.case))] : found;
  $("count").textContent = `${found.length} of ${items.length} images`;
  show(wantedPage);
}

function show(wanted) {
  const view = filters.view.value, size = PER_PAGE[view], pages = Math.ceil(entries.length / size);
  page = Math.max(0, Math.min(Math.floor(wanted) || 0, pages - 1));
  const shown = entries.slice(page * size, (page + 1) * size).map(view === "cases" ? caseSection : imageCard);
  $("results").className = view === "cases" ? "" : "cards pairs";
  $("results").replaceChildren(...shown);
  $("pages").hidden = pages < 2;
  $("page").textContent = `Page ${page + 1} of ${pages}`;
  $("previous").disabled = page === 0;
  $("next").disabled = page + 1 >= pages;
}

for (const field of ["model", "subject"]) {
  const values = [...new Set(items.map(item => item[field]))].filter(Boolean).sort(inOrder);
  for (const value of values) filters[field].add(new Option(value, value));
}
for (const [name] of scales) filters.score.add(new Option(name, name));
$("filters").oninput = () => { search(0); remember(); };
$("filters").onsubmit = event => event.preventDefault();
for (const [id, change] of [["previous", -1], ["next", 1]]) {
  $(id).onclick = () => { show(page + change); remember(); $("count").scrollIntoView(); };
}
$("close").onclick = () => $("viewer").close();
$("viewer").onclose = () => history.state === "enlarged" && history.back();
onpopstate = () => $("viewer").close();
$("before").onclick = () => step(-1);
$("after").onclick = () => step(1);
$("viewer").onkeydown = event => step({ ArrowLeft: -1, ArrowRight: 1 }[event.key]);

// The address holds the controls' state, so that Back, a reload and a sent link all show the same.
function remember() {
  const settings = [...new FormData($("filters"))].filter(([, value]) => value);
  if (page) settings.push(["page", page + 1]);
  history.replaceState(null, "", `#${new URLSearchParams(settings)}`);
}

function follow() {
  const link = new URLSearchParams(location.hash.slice(1));
  $("filters").reset();
  for (const control of filters) {
    const value = link.get(control.name);
    if (value && (!control.options || [...control.options].some(option => option.value === value))) control.value = value;
  }
  search(link.get("page") - 1);
  const linked = items.find(item => item.key === link.get("image"));
  if (linked) enlarge(linked);
}

onhashchange = follow;
follow();
