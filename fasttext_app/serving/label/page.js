const MAX_OPTIONS = 7;
const MAX_MATCHES = 50;
const LONG_TEXT = 400;
const byId = (id) => document.getElementById(id);
const search = byId("search");
const hasKeyboard = matchMedia("(hover: hover)").matches;

// A reload keeps the tab's name, and so its question. The name is stored only while the page is
// away, because a duplicated tab gets a copy of the storage and needs a name of its own.
const tab = sessionStorage.getItem("tab") ?? Math.random().toString(36).slice(2);
addEventListener("pageshow", () => sessionStorage.removeItem("tab"));
addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));

let state = null; // What the server last sent.
let options = []; // Each has `name`, which is null for "no label".
let active = 0;
let picked = [];
let isWaiting = false;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children); // A string becomes text, never markup.
  return made;
}

const number = (count) => count.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const plain = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ").trim();

async function send(route, fields = {}) {
  if (isWaiting) return;
  isWaiting = true;
  const typed = search.value;
  search.value = ""; // Whatever is typed from now on is for the next text.
  try {
    const response = await fetch(route, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ tab, ...fields }),
    }).catch(() => {
      throw new Error("The server does not answer. Run the same command again, then carry on here.");
    });
    const body = await response.json().catch(() => ({ detail: "The server failed. See its output." }));
    if (!response.ok) throw new Error(body.detail);
    state = body;
    picked = [];
    byId("error").textContent = "";
    show();
  } catch (error) {
    search.value ||= typed;
    byId("error").textContent = `${route === "answer" ? "Not saved. " : ""}${error.message}`;
  } finally {
    isWaiting = false;
  }
}

// `labels` is empty for "no label", and null for a skip.
function answer(labels) {
  if (state?.question) send("answer", { id: state.question.id, labels });
}

function undo() {
  if (state?.last) send("undo");
}

function show() {
  const { question, last } = state;
  const skipped = state.skipped ? `, ${number(state.skipped)} skipped` : "";
  byId("progress").textContent = `${number(state.answered)} saved in ${state.file}${skipped}`;
  byId("question").hidden = byId("none").disabled = byId("skip").disabled = !question;
  byId("done").hidden = Boolean(question);
  byId("undo").disabled = !last;
  const said = last && (last.labels ? last.labels.join(", ") || "no label" : "skipped");
  byId("last").replaceChildren(...(last ? ["Last answer: ", element("bdi", "", said)] : []));
  if (question) {
    byId("title").textContent = question.title;
    byId("text").textContent = question.text;
    byId("text").classList.toggle("long", question.text.length > LONG_TEXT);
    byId("text").scrollTop = 0;
    byId("cut").hidden = !question.isCut;
    findOptions();
    if (hasKeyboard) search.focus({ preventScroll: true });
    if (byId("text").getBoundingClientRect().top < 0) scrollTo(0, 0);
  }
  showCurve();
  showCounts();
}

// The likeliest labels come first. A search puts an exact match before them.
function findOptions() {
  const known = new Map(state.labels.map((label) => [label.name, label]));
  const likeliest = state.question.likeliest.map(([name = null]) => name);
  const names = new Set([...likeliest.filter((name) => name === null || known.has(name)), ...known.keys(), ...picked]);
  options = [...names].map((name) => known.get(name) ?? { name });
  const query = plain(search.value);
  if (query) {
    const words = query.split(" ");
    const has = (text) => words.every((word) => plain(text ?? "").includes(word));
    const rank = ({ name }) => (name === search.value.trim() ? 0 : plain(name) === query ? 1 : has(name) ? 2 : 3);
    options = options.filter((each) => each.name !== null && (has(each.name) || has(each.description)));
    options.sort((one, other) => rank(one) - rank(other));
  }
  const unlisted = options.splice(query ? MAX_MATCHES : MAX_OPTIONS).length;
  if (query && !options.some(({ name }) => plain(name) === query)) {
    options.push({ name: search.value.trim(), isNew: true });
  }
  let more = unlisted ? `Type to search ${number(unlisted)} more.` : "";
  if (!options.length) more = "There are no labels yet. Type a name for the first.";
  byId("more").textContent = more;
  active = 0;
  showOptions();
}

// A digit cannot be a shortcut if it may start a label's name.
function digitsChoose() {
  return !search.value && state.labels.length > 0 && !state.labels.some(({ name }) => /^\d/.test(name));
}

function showOptions() {
  const hasDigits = digitsChoose();
  const rows = options.map((option, at) => {
    const isPicked = picked.includes(option.name);
    const name = element("span", "name", element("bdi", "", option.name ?? "No label"));
    const note = option.isNew ? "Add as a new label" : option.description;
    if (note) name.append(element("bdi", "note", note));
    const row = element("li", at === active ? "active" : "", name);
    if (hasDigits) row.prepend(element("kbd", "", at + 1));
    if (option.name !== null) {
      const pick = element("span", "pick", isPicked ? "✓" : "+");
      pick.title = "Pick several";
      row.append(pick);
    }
    row.id = `option-${at}`;
    row.setAttribute("role", "option");
    row.setAttribute("aria-selected", isPicked);
    row.onclick = (event) => (event.target.matches(".pick") ? toggle(option) : choose(option));
    return row;
  });
  byId("options").replaceChildren(...rows);
  search.setAttribute("aria-activedescendant", `option-${active}`);
  const chips = picked.map((name) => {
    const chip = element("button", "", element("bdi", "", name), " ×");
    chip.onclick = () => toggle({ name });
    return chip;
  });
  byId("chips").replaceChildren(...chips);
  byId("picked").hidden = !picked.length;
}

// It is the answer, unless several are being picked.
function choose(option) {
  if (option.name === null) answer([]);
  else if (picked.length) toggle(option);
  else answer([option.name]);
}

function toggle({ name }) {
  if (name === null || isWaiting) return;
  picked = picked.includes(name) ? picked.filter((each) => each !== name) : [...picked, name];
  if (hasKeyboard) search.focus({ preventScroll: true });
  if (!search.value) return showOptions();
  search.value = "";
  findOptions();
}

function accept() {
  const option = options[active];
  if (picked.length) answer(search.value.trim() && option ? [...picked, option.name] : picked);
  else if (option) choose(option);
}

function move(step) {
  if (!options.length) return;
  active = (active + step + options.length) % options.length;
  showOptions();
  byId(`option-${active}`).scrollIntoView({ block: "nearest" });
}

function clear() {
  if (!search.value) picked = [];
  search.value = "";
  findOptions();
}

function actionFor({ key, shiftKey, ctrlKey, metaKey, altKey, target }) {
  if ((ctrlKey || metaKey) && key === "z" && !search.value) return undo;
  if (ctrlKey || metaKey || altKey) return null;
  if (key === "ArrowLeft" && !search.value) return undo;
  if (!state.question) return null;
  if (key === "Escape") return clear;
  if (key === "Enter" && !target.matches("button")) {
    return shiftKey ? () => options[active] && toggle(options[active]) : accept;
  }
  if (!target.matches("#text, #counts")) { // There the arrows scroll.
    if (key === "ArrowDown") return () => move(1);
    if (key === "ArrowUp") return () => move(-1);
  }
  if (search.value) return null;
  if (key === "ArrowRight") return () => answer(null);
  if (key === "/") return () => answer([]);
  if (/^[1-9]$/.test(key) && options[key - 1] && digitsChoose()) return () => choose(options[key - 1]);
  return null;
}

addEventListener("keydown", (event) => {
  if (!state || event.isComposing) return;
  const action = actionFor(event);
  if (action) {
    event.preventDefault();
    // A key that is held down must not answer text after text.
    if (!event.repeat || /^Arrow(Up|Down)$/.test(event.key)) action();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    search.focus();
  }
});

function showCurve() {
  const { curve } = state;
  const latest = curve.at(-1);
  byId("curve").classList.toggle("empty", !latest);
  if (!latest) {
    byId("estimate").replaceChildren();
    byId("basis").textContent = "One question in five is a random text, which tests the model. An estimate appears after about 30 answers.";
    return;
  }
  const x = (point) => 34 + (238 * point.answers) / state.answered;
  const y = (share) => 108 - 100 * share;
  const points = (field) => curve.map((point) => `${x(point)},${y(point[field])}`);
  byId("line").setAttribute("points", points("accuracy").join(" "));
  byId("band").setAttribute("points", [...points("high"), ...points("low").reverse()].join(" "));
  byId("dot").setAttribute("cx", x(latest));
  byId("dot").setAttribute("cy", y(latest.accuracy));
  byId("extent").textContent = `${number(state.answered)} answers`;
  const range = element("span", "note", `likely ${percent(latest.low)} to ${percent(latest.high)}`);
  byId("estimate").replaceChildren(percent(latest.accuracy), range);
  byId("basis").textContent = `How often the first guess was right on the last ${number(latest.checks)} random texts. Stop when it is high enough, or stays level for a few hundred answers.`;
}

function showCounts() {
  const counts = [...state.labels, ...(state.none ? [{ name: "No label", count: state.none }] : [])];
  const most = counts.reduce((found, { count }) => Math.max(found, count), 1);
  const rows = counts.map(({ name, count }) => {
    const row = element("li", "", element("bdi", "", name), element("span", "", number(count)));
    row.style.setProperty("--share", percent(count / most));
    return row;
  });
  byId("counts").replaceChildren(...rows);
  const found = state.labels.filter(({ count }) => count).length;
  const all = state.labels.length;
  byId("found").textContent = found < all ? `${number(found)} of ${number(all)} have rows` : number(all);
}

search.oninput = findOptions;
byId("save").onclick = () => answer(picked);
byId("none").onclick = () => answer([]);
byId("skip").onclick = () => answer(null);
byId("undo").onclick = undo;
send("state");
