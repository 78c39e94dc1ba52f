"use strict";
const byId = (id) => document.getElementById(id);
const { fields, filters, words, failedReview } = JSON.parse(byId("data").textContent);
const cards = [...byId("gallery").children];
const ours = (title) => fields.find((field) => field.title === title && !field.isOwn);
const [names, suspect] = ["Slide", "Suspect"].map(ours);
const chosen = (id) => fields[byId(id).value];
const has = (field, at) => field.values[at] !== null && field.values[at] !== "";
const isFilled = (field) => cards.some((_, at) => has(field, at));
const isFailed = (at) => failedReview[at];
const MOST_GROUPS = 12;
const PLOT = { left: 64, right: 1100, top: 12, bottom: 250 };

function isShown(at) {
  const typed = byId("search").value.toLowerCase().split(/\s+/);
  return filters[byId("filter").selectedIndex][at] && typed.every((word) => words[at].includes(word));
}

// Slides with no value come last either way.
function inOrder(field, reverse) {
  const order = field.order.filter(isShown);
  const known = order.filter((at) => field === suspect || has(field, at)), rest = order.slice(known.length);
  return [...(reverse ? known.reverse() : known), ...rest];
}

function showSlides() {
  const order = inOrder(chosen("sort"), byId("reverse").checked), asTable = byId("as-table").checked;
  cards.forEach((card, at) => { card.hidden = !isShown(at); });
  for (const at of order) byId("gallery").append(cards[at]);
  byId("shown").textContent = order.length < cards.length ? `${order.length} of ${cards.length} slides` : "";
  byId("gallery").hidden = asTable;
  byId("sheet").hidden = !asTable;
  byId("sheet").replaceChildren(...(asTable ? [tableOf(order)] : []));
}

function tableOf(order) {
  const table = document.createElement("table"), columns = fields.filter(isFilled);
  const addCell = (row, kind, field, text) => Object.assign(row.appendChild(document.createElement(kind)), {
    textContent: text, title: text, className: field.isNumber ? "number" : "",
  });
  const head = table.insertRow();
  for (const field of columns) {
    const arrow = field !== chosen("sort") ? "" : byId("reverse").checked ? " ▾" : " ▴";
    addCell(head, "th", field, field.title + arrow).onclick = () => {
      byId("reverse").checked = field === chosen("sort") && !byId("reverse").checked;
      byId("sort").value = fields.indexOf(field);
      showSlides();
    };
  }
  for (const at of order) {
    const row = table.appendChild(document.createElement("tr"));
    for (const field of columns) addCell(row, "td", field, field.texts[at]);
  }
  return table;
}

function add(kind, attributes, text, parent = byId("plot")) {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, kind));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text ?? "";
  return element;
}

// Round ticks that reach from 0 to the values, and where a value lies between two ends.
function axis(values, from, to) {
  const least = values.reduce((a, b) => Math.min(a, b), 0), most = values.reduce((a, b) => Math.max(a, b), 0);
  const rough = (most - least || 1) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(least / step), count = Math.max(1, Math.ceil(most / step) - first);
  return {
    ticks: Array.from({ length: count + 1 }, (_, n) => Number(((first + n) * step).toPrecision(6))),
    place: (value) => from + ((to - from) * (value / step - first)) / count,
  };
}

function median(values) {
  const sorted = [...values].sort((a, b) => a - b), middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

// A column of the user's is plotted as numbers if it holds many different ones.
function asNumbers(field) {
  if (field.isNumber) return field.values;
  const numbers = field.values.map((text) => (text ? Number(text.replace(",", ".")) : null));
  const areNumbers = numbers.every((value) => value === null || Number.isFinite(value));
  return areNumbers && new Set(numbers).size > MOST_GROUPS ? numbers : null;
}

const label = (x, y, text) => add("text", { x, y, "text-anchor": "middle" }, text);

// Each group's dots in the order of their values, with a line at their median.
function placeInGroups(slides, number, group, y) {
  const textOf = (at) => (group ? group.texts[at] || "(none)" : byId("filter").value);
  const isPlotted = new Set(slides);
  const titles = [...new Set((group ?? names).order.filter((at) => isPlotted.has(at)).map(textOf))];
  const room = (PLOT.right - PLOT.left) / titles.length, places = new Map();
  titles.forEach((title, n) => {
    const members = slides.filter((at) => textOf(at) === title), left = PLOT.left + room * (n + 0.1);
    members.forEach((at, rank) => places.set(at, left + (0.8 * room * (rank + 0.5)) / members.length));
    const counted = members.filter((at) => !isFailed(at)), fitting = Math.floor(room / 8);
    const middle = y.place(median(counted.map((at) => number.values[at])));
    if (counted.length) add("line", { class: "median", x1: left, x2: left + 0.8 * room, y1: middle, y2: middle });
    const short = title.length > fitting ? `${title.slice(0, fitting - 1)}…` : title;
    add("title", {}, title, label(left + 0.4 * room, PLOT.bottom + 20, short));
    label(left + 0.4 * room, PLOT.bottom + 38, `n = ${counted.length}`);
  });
  return (at) => places.get(at);
}

function placeOnAxis(slides, values, title) {
  const x = axis(slides.map((at) => values[at]), PLOT.left, PLOT.right);
  for (const tick of x.ticks) label(x.place(tick), PLOT.bottom + 20, tick);
  label((PLOT.left + PLOT.right) / 2, PLOT.bottom + 42, title);
  return (at) => x.place(values[at]);
}

function plot() {
  const number = chosen("number"), against = chosen("against"), xs = against && asNumbers(against);
  const slides = !number ? [] : inOrder(number).filter((at) => has(number, at) && (!xs || xs[at] !== null));
  byId("plot").replaceChildren();
  byId("plot").toggleAttribute("hidden", !slides.length);
  const left = cards.filter((_, at) => isShown(at)).length - slides.length;
  byId("plotted").textContent = `Each dot is a slide${xs ? "" : ", and each line the median of those that did not fail review"}.` +
    (left ? ` Slides with no value: ${left}.` : "");
  if (!slides.length) return;
  const y = axis(slides.map((at) => number.values[at]), PLOT.bottom, PLOT.top);
  for (const tick of y.ticks) {
    add("line", { x1: PLOT.left, x2: PLOT.right, y1: y.place(tick), y2: y.place(tick) });
    add("text", { x: PLOT.left - 8, y: y.place(tick) + 4, "text-anchor": "end" }, tick);
  }
  label(-(PLOT.top + PLOT.bottom) / 2, 14, number.title).setAttribute("transform", "rotate(-90)");
  const x = xs ? placeOnAxis(slides, xs, against.title) : placeInGroups(slides, number, against, y);
  for (const at of slides) {
    const link = add("a", { href: `#slide-${at}` }), r = slides.length > 200 ? 2.5 : 5;
    const kind = `${has(suspect, at) ? "suspect" : ""} ${isFailed(at) ? "fail" : ""}`;
    add("circle", { class: kind, cx: x(at), cy: y.place(number.values[at]), r }, "", link);
    add("title", {}, `${names.texts[at]}: ${number.texts[at]}`, link);
    link.onclick = () => { byId("as-table").checked = false; showSlides(); };
  }
}

function offer(id, wanted) {
  fields.forEach((field, at) => wanted(field) && byId(id).add(new Option(field.title, at)));
}
const isGrouping = (field) => field !== names && new Set(field.texts).size <= MOST_GROUPS;
offer("sort", (field) => field === suspect || isFilled(field));
offer("number", (field) => field.isNumber && isFilled(field));
byId("against").add(new Option("nothing", ""));
offer("against", (field) => isFilled(field) && (asNumbers(field) || isGrouping(field)));
byId("sort").value = fields.indexOf(suspect);
for (const id of ["sort", "reverse", "as-table"]) byId(id).onchange = showSlides;
for (const id of ["number", "against"]) byId(id).onchange = plot;
byId("filter").onchange = byId("search").oninput = () => { showSlides(); plot(); };
showSlides();
plot();
