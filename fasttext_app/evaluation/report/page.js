// The table of labels, and the errors of the chosen one. Users' text only ever becomes text nodes.
const ROWS_AT_ONCE = 200, FEW_TEXTS = 10;
// What to call a group of errors whose other side is a label, no label, or only right labels.
const MISSED_AS = ["taken for ", "given no label", "where it gave another of the text's labels"];
const WRONG_FOR = ["labelled ", "with no label", "where it is an extra label"];

const count = (number) => number.toLocaleString("en");
const texts = (number) => `${count(number)} ${number === 1 ? "text" : "texts"}`;
const share = (part, whole) => (whole ? part / whole : 0);
const percent = (value) => `${(100 * value).toFixed(1)}%`;
const joined = (items) => items.flatMap((item) => [", ", item]).slice(1);
const note = (...parts) => element("p", { className: "note" }, ...parts);
// A search ignores case, and takes a space for an underscore or a hyphen.
const folded = (text) => text.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ").trim();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A long name breaks between its words.
function nameOf({ name }) {
  return element("bdi", {}, ...name.split(/(?<=[_/])/).flatMap((part) => [part, element("wbr")]));
}

function readLabels(data) {
  const labels = data.labels.map(([name, support, missed, wrong, isKnown, threshold], place) => {
    const right = support - missed;
    return {
      place, name, support, missed, wrong, right, isKnown, threshold,
      precision: share(right, right + wrong),
      recall: share(right, support),
      f1: share(2 * right, support + right + wrong),
      takenFor: [],
      givenTo: [],
    };
  });
  for (const [due, given, size, examples] of data.pairs) {
    labels[due]?.takenFor.push({ place: given, size, examples });
    labels[given]?.givenTo.push({ place: due, size, examples });
  }
  for (const [place, oldF1, fixed, broken, examples] of data.changes) {
    labels[place].change = { oldF1, fixed, broken, examples };
  }
  return labels;
}

function errorsOf(label, labels, data) {
  const link = (other) => element("a", { href: `#label-${other.place}` }, nameOf(other));

  function listed(items) {
    if (!items.length) return ["no label"];
    return joined(items.length < data.maxListed ? items : [...items, "…"]);
  }

  function example([text, due, given, probabilities, file, line]) {
    const answers = given.map((place, n) =>
      element("span", {}, link(labels[place]), ` ${percent(probabilities[n])}`));
    const isPlain = due.length === 1 && given.length === 1; // Then the heading names both.
    const verdict = isPlain
      ? [`Probability ${percent(probabilities[0])}`]
      : ["Has ", ...listed(due.map((place) => link(labels[place]))), " · given ", ...listed(answers)];
    return element(
      "li",
      {},
      element("p", { className: "text", dir: "auto" }, text),
      note(...verdict, " · ", element("bdi", {}, data.files[file] + (line === null ? "" : `, line ${line}`))),
    );
  }

  function brokenText([text, due, before, now, place]) {
    const names = (own) => listed(own.map((name) => nameOf({ name })));
    return element(
      "li",
      {},
      element("p", { className: "text", dir: "auto" }, text),
      note("Has ", ...names(due), " · was given ", ...names(before), " · now ", ...names(now), " · ", element("bdi", {}, place)),
    );
  }

  function sinceOldModel({ oldF1, fixed, broken, examples }) {
    const items = examples.map(brokenText);
    if (items.length < broken) items.push(element("li", {}, note(`The report keeps ${count(items.length)} of them.`)));
    const summary = element("summary", {}, `${texts(broken)} broke`);
    const details = element("details", { open: label.f1 < oldF1 }, summary, element("ul", {}, ...items));
    const title = `Its F1 was ${percent(oldF1)} with the old model: ${count(fixed)} fixed, ${count(broken)} broken`;
    return element("div", { className: "since" }, element("h4", {}, title), broken ? details : "");
  }

  function direction(title, total, pairs, [verb, withNone, withRight]) {
    const shown = pairs.slice(0, data.maxPartners);
    const parts = shown.map(({ place, size, examples }, n) => {
      const other = labels[place], items = examples.map((at) => example(data.examples[at]));
      const what = other ? [verb, nameOf(other)] : [place === data.noLabel ? withNone : withRight];
      if (!items.length) items.push(element("li", {}, note("The report keeps no example of this.")));
      if (other) items.push(element("li", {}, note("See the errors of ", link(other))));
      const summary = element("summary", {}, `${texts(size)} `, ...what);
      return element("details", { open: n === 0 }, summary, element("ul", {}, ...items));
    });
    const sum = shown.reduce((all, pair) => all + pair.size, 0);
    if (sum > total) parts.push(note("A text with several errors counts under each."));
    if (sum < total || shown.length < pairs.length) parts.push(note("Rarer cases are left out."));
    return element("div", {}, element("h4", {}, title), ...parts);
  }

  const { support, missed, wrong, right, threshold } = label;
  const facts = [];
  if (!label.isKnown) facts.push("The model never saw this label. Add examples of it, and train again.");
  else if (support && support < FEW_TEXTS) facts.push("With so few texts, its scores are rough.");
  if (threshold !== undefined) facts.push(`Its threshold is ${percent(threshold)}.`);
  let misses = support ? "Never missed" : "No text has this label";
  if (missed) misses = `Missed in ${count(missed)} of its ${texts(support)}`;
  let mistakes = right ? "Never given wrongly" : "Never given";
  if (wrong) mistakes = `Wrong in ${count(wrong)} of the ${texts(right + wrong)} given it`;
  return [
    element("h3", {}, nameOf(label)),
    note(`F1 ${percent(label.f1)}, on ${texts(support)}. ${facts.join(" ")}`),
    label.change ? sinceOldModel(label.change) : "",
    direction(misses, missed, label.takenFor, MISSED_AS),
    direction(mistakes, wrong, label.givenTo, WRONG_FOR),
  ];
}

function explore(root, data) {
  const [search, head, body, status, more, panel] =
    root.querySelectorAll("#search, thead, tbody, [role=status], #more, .chosen");
  const labels = readLabels(data);
  let sorted = labels, found, chosen;

  function choose(label) {
    chosen = label;
    panel.id = `label-${label.place}`; // So a link to it scrolls here and moves the focus.
    panel.replaceChildren(...errorsOf(label, labels, data));
    for (const radio of body.querySelectorAll("input")) radio.checked = +radio.value === label.place;
  }

  // On a narrow screen the errors are below the table. On a wide one they are beside it.
  function revealErrors(mayLeaveTable = true) {
    const { top, left } = panel.getBoundingClientRect();
    const isBeside = left > root.getBoundingClientRect().left + 1;
    if (isBeside ? top < 0 : mayLeaveTable) panel.scrollIntoView();
  }

  function row(label) {
    const onchange = () => {
      choose(label);
      history.replaceState(null, "", `#${panel.id}`);
      revealErrors(false);
    };
    const radio = element("input", {
      type: "radio", name: "label", value: label.place, checked: label === chosen, onchange,
    });
    // A tap's click comes well after the finger lifts, and would land on whatever had scrolled there.
    // The arrow keys click too, with no `detail`.
    const onclick = ({ detail }) => void (detail && setTimeout(revealErrors));
    const figures = [label.f1, label.precision, label.recall].map(percent);
    return element(
      "tr",
      {},
      element("th", { scope: "row", className: "name" }, element("label", { onclick }, radio, nameOf(label))),
      ...[...figures, count(label.support)].map((text) => element("td", { className: "number" }, text)),
    );
  }

  function showMore() {
    const start = body.rows.length;
    body.append(...found.slice(start, start + ROWS_AT_ONCE).map(row));
    more.hidden = body.rows.length === found.length;
    status.textContent = found.length
      ? `Showing ${count(body.rows.length)} of ${count(found.length)}. Choose one to see its errors.`
      : "No label in these texts or their answers matches.";
  }

  function list() {
    const wanted = folded(search.value);
    found = sorted;
    if (wanted) {
      found = sorted.filter((label) => (label.folded ??= folded(label.name)).includes(wanted));
      found.sort((a, b) => (b.folded === wanted) - (a.folded === wanted));
    }
    body.replaceChildren();
    body.closest(".scroll").scrollTop = 0;
    showMore();
  }

  // A click on a column's heading sorts by it, and another reverses the order.
  function sort(heading) {
    const { key } = heading.dataset, sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const compare = key === "name" ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    sorted = [...labels].sort((a, b) => sign * compare(a[key], b[key]));
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    list();
  }

  function followLink() {
    const label = labels[location.hash.match(/^#label-(\d+)$/)?.[1]];
    if (!location.hash) choose(labels[0]);
    if (!label) return;
    choose(label);
    panel.scrollIntoView();
    panel.focus({ preventScroll: true });
  }

  for (const heading of head.rows[0].cells) heading.onclick = () => sort(heading);
  search.oninput = list;
  search.onkeydown = ({ key, isComposing }) => {
    if (key !== "Enter" || isComposing || !found.length) return;
    body.querySelector("input").click();
    revealErrors();
  };
  more.onclick = () => {
    const start = body.rows.length;
    showMore();
    body.rows[start].querySelector("input").focus();
  };
  addEventListener("hashchange", followLink);
  root.hidden = false;
  choose(labels[0]);
  list();
  followLink();
}

// Each table of flags gets a first row for the typed precision. A row serves every aim up to its own.
function findFlags(input, tables) {
  const bodies = document.querySelectorAll("#advice tbody");
  input.oninput = () => {
    const aim = input.valueAsNumber;
    for (const [n, body] of bodies.entries()) {
      body.querySelector(".typed")?.remove();
      if (!(aim > 0 && aim <= 100)) continue;
      const [, flag, ...figures] = tables[n].find(([own]) => parseFloat(own) >= aim) ?? tables[n].at(-1);
      const typed = flag.startsWith("--precision") ? `--precision ${Math.ceil(aim * 10 - 1e-6) / 1000}` : flag;
      body.prepend(element(
        "tr",
        { className: "typed" },
        element("th", { scope: "row", className: "number" }, `${aim}%`),
        element("td", { className: "name" }, typed.startsWith("--") ? element("code", {}, typed) : typed),
        ...figures.map((text) => element("td", { className: "number" }, text)),
      ));
    }
  };
  input.parentNode.hidden = false;
}

const aims = document.getElementById("every-aim");
if (aims) findFlags(document.getElementById("aim"), JSON.parse(aims.textContent));
const source = document.getElementById("label-data");
const data = source && JSON.parse(source.textContent);
if (data?.labels.length) explore(document.querySelector(".explorer"), data);
