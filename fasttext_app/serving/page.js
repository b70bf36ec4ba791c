const [text, status, answer, remark, legend, labels, why, subject, words, more, strongest, sum] =
  document.querySelectorAll(
    "#text, #status, #answer, #remark, legend, #labels, #why, #subject, #words, #more, #strongest, #sum",
  );
const fields = [...document.querySelectorAll(".field input")]; // The columns besides the text.
const PAUSE_MS = 150, SLOW_MS = 1000, RETRY_MS = 1000, TIMEOUT_MS = 30_000;
const OTHER_LABELS = 4, STRONGEST_WORDS = 8;
const TOKENS_AT_ONCE = 1000; // A browser takes a minute to lay out 100,000 marks.
const FAINT = 0.1; // A word with less of the largest effect is not underlined.
let latest = new AbortController();
let model; // What `page.json` said when the answer was fetched.

const count = (number) => Number(number).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const total = (numbers) => numbers.reduce((all, number) => all + number, 0);
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A long name breaks between its words.
function labelName(label) {
  const parts = label.split(/(?<=[_/])/).flatMap((part) => [element("wbr"), part]);
  return element("bdi", {}, ...parts.slice(1));
}

function say(message) {
  if (status.textContent !== message) status.textContent = message; // Or it is read out again.
}

// Each job aborts the one before it, so a slow response never replaces a newer one.
async function begin(job) {
  latest.abort();
  const { signal } = (latest = new AbortController());
  say("");
  try {
    await job(signal);
  } catch (error) {
    if (signal.aborted) return;
    words.replaceChildren();
    say(error.message);
  }
}

// Tries until the server answers. A refusal is thrown, with the server's reason.
async function ask(route, fields, signal) {
  const request = fields ? { method: "POST", body: JSON.stringify(fields) } : { cache: "no-store" };
  for (;;) {
    signal.throwIfAborted();
    const slow = setTimeout(() => {
      if (!status.textContent) say("Waiting for the server. The answer will appear when it responds.");
    }, SLOW_MS);
    let response, content;
    try {
      const either = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
      response = await fetch(route, { ...request, signal: either });
      content = await response.json();
    } catch {
      // There was no answer, or one that is not JSON.
    }
    clearTimeout(slow);
    signal.throwIfAborted();
    if (response?.ok && content) {
      say("");
      return content;
    }
    if (response && !response.ok && ![408, 502, 503, 504].includes(response.status)) {
      throw new Error(content?.detail ?? `The request failed with status ${response.status}.`);
    }
    const cause = response?.status === 503 ? "is busy" : "did not answer. Check that it is running";
    say(`The server ${cause}. This page keeps trying.`);
    await sleep(RETRY_MS);
  }
}

// A row, or a plain string if only the text is filled in.
function example() {
  if (!fields.some((box) => box.value.trim())) return text.value.toWellFormed();
  return Object.fromEntries([...fields, text].map((box) => [box.name, box.value.toWellFormed()]));
}

function update(chosen) {
  for (const part of [answer, remark, labels, words]) part.replaceChildren();
  begin(async (signal) => {
    await sleep(PAUSE_MS);
    signal.throwIfAborted();
    const typed = example();
    if (typeof typed === "string" && !typed.trim()) return;
    checkLength(typed, text.dataset.maxLabelled, "The server takes texts of");
    model = await ask("page.json", null, signal);
    const predict = async (k) => (await ask("predict", { texts: [typed], k }, signal)).predictions[0];
    const given = await predict();
    const ranked = "value" in given ? given : await predict(given.labels.length + OTHER_LABELS);
    if (given.value === null || ranked.labels?.length === 0) return say("The text has no words.");
    if ("value" in given) {
      answer.append("Value: ", element("data", { value: given.value }, valueOf(given.value)));
      return explain(typed, undefined, signal);
    }
    showAnswer(given.labels);
    remark.textContent = model.remark;
    showLabels(typed, given, ranked, chosen);
  });
}

function checkLength(typed, limit, what) {
  const length = typed.length > limit ? [...typed].length : 0;
  if (length > limit) {
    throw new Error(`${what} up to ${count(limit)} characters, and this one has ${count(length)}.`);
  }
}

function showAnswer(given) {
  if (given.length) {
    const names = given.flatMap((label) => [", ", labelName(label)]).slice(1);
    answer.append(given.length > 1 ? "Labels: " : "Label: ", ...names);
  } else {
    answer.append("No label ", element("span", { className: "note" }, model.why_none));
  }
}

// Each label may have its own threshold, so those that are given need not be the likeliest.
function showLabels(typed, given, ranked, chosen) {
  const pairs = (found) => found.labels.map((label, n) => [label, found.probabilities[n]]);
  const shown = new Map([...pairs(given), ...pairs(ranked)]);
  legend.textContent = model.explains ? "Probabilities. Choose a label to see why." : "Probabilities";
  for (const [label, probability] of shown) {
    const onchange = () => {
      history.replaceState(label, "");
      begin((signal) => explain(typed, label, signal));
    };
    const radio = element("input", { type: "radio", name: "label", autocomplete: "off", onchange });
    const isGiven = given.labels.includes(label);
    const tag = isGiven ? [" ", element("span", { className: "tag" }, "✓ predicted")] : [];
    labels.append(element(
      "label",
      { className: isGiven ? "given" : "" },
      model.explains ? radio : "",
      element("span", { className: "name" }, labelName(label), ...tag, reason(label, probability, isGiven)),
      element("span", { className: "bar", style: `--share: ${100 * probability}%` }),
      element("data", { value: probability }, percent(probability)),
    ));
  }
  labels.children[Math.max(0, [...shown.keys()].indexOf(chosen))].control?.click();
}

// How a label stands to its threshold, if the model has thresholds.
function reason(label, probability, isGiven) {
  if (model.threshold === null) return "";
  const threshold = new Map(model.own_thresholds).get(label) ?? model.threshold;
  const reaches = probability >= threshold;
  let sentence = `${reaches ? "Reaches" : "Under"} its threshold of ${percent(threshold)}`;
  if (isGiven && !reaches) sentence += ", but the likeliest label is always given";
  if (reaches && !isGiven && answer.querySelector("bdi")) sentence += ", but likelier labels come first";
  return element("span", { className: "note reason" }, sentence);
}

// The old words stay until the new ones come, so that the page keeps its height and its place.
async function explain(typed, label, signal) {
  checkLength(typed, text.dataset.maxExplained, "Words are highlighted only in texts of");
  why.ariaBusy = "true";
  const [explained] = await Promise.allSettled([ask("explain", { text: typed, label }, signal)]);
  const serving = await ask("page.json", null, signal);
  if (serving.run !== model.run) return update(label); // The probabilities may be another model's.
  if (explained.reason) throw explained.reason;
  const { text: whole, score, tokens } = explained.value;
  const marked = inWholeCharacters(whole, tokens);
  why.ariaBusy = "false";
  subject.replaceChildren(...(label === undefined ? ["the value"] : ["the score of ", labelName(label)]));
  highlight(whole, marked);
  listStrongest(marked);
  const added = total(marked.map((token) => token.contribution));
  sum.textContent = label === undefined
    ? `The value starts at ${valueOf(score - added)}. The words add ${signed(added)}, which makes ${valueOf(score)}.`
    : "";
}

// The tokens that have an effect, with a string's indices in place of counts of code points.
// Those in one character as people see it, such as a flag, become one.
function inWholeCharacters(whole, tokens) {
  const indices = [0];
  for (const point of whole) indices.push(indices.at(-1) + point.length);
  const characters = new Intl.Segmenter().segment(whole), merged = [];
  for (const token of tokens.filter((each) => each.start < each.stop && each.contribution)) {
    const start = characters.containing(indices[token.start]).index;
    const last = characters.containing(indices[token.stop] - 1);
    if (!merged.length || merged.at(-1).stop <= start) merged.push({ start, contribution: 0 });
    const word = merged.at(-1);
    word.stop = last.index + last.segment.length;
    word.text = whole.slice(word.start, word.stop);
    word.contribution += token.contribution;
  }
  return merged;
}

function highlight(whole, tokens) {
  const marked = [...tokens], shownBefore = words.children.length;
  const largest = marked.reduce((most, token) => Math.max(most, Math.abs(token.contribution)), 0);
  let at = 0;
  more.onclick = () => {
    for (const { text: word, start, stop, contribution } of marked.splice(0, TOKENS_AT_ONCE)) {
      const strength = Math.abs(contribution) / largest;
      const look = {
        className: (contribution > 0 ? "for" : "against") + (strength < FAINT ? " faint" : ""),
        title: signed(contribution),
        style: `--strength: ${strength}`,
      };
      words.append(whole.slice(at, start), element("mark", look, word));
      at = stop;
    }
    if (!marked.length) words.append(whole.slice(at));
    more.hidden = !marked.length;
    more.textContent = `Show more: ${count([...whole.slice(at)].length)} characters are left`;
  };
  words.replaceChildren();
  do more.onclick();
  while (marked.length && words.children.length < shownBefore);
}

// The same effects as numbers, over the whole text. What the model takes for one word is added up.
function listStrongest(tokens) {
  const entries = new Map();
  for (const { text: word, contribution } of tokens) {
    let key = model.normalize ? word.normalize("NFKC") : word;
    if (model.lowercase) key = key.toLowerCase();
    if (!entries.has(key)) entries.set(key, { word, effect: 0 });
    entries.get(key).effect += contribution;
  }
  const sorted = [...entries.values()].sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect));
  const others = sorted.splice(STRONGEST_WORDS);
  const items = sorted.map(({ word, effect }) => [element("bdi", {}, word), ` ${signed(effect)}`]);
  if (others.length) items.push([`all others ${signed(total(others.map((each) => each.effect)))}`]);
  if (!items.length) items.push(["None has any."]);
  strongest.replaceChildren(...items.map((parts) => element("li", {}, ...parts)));
}

function valueOf(number) {
  const digits = { maximumSignificantDigits: 4, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
  return number.toLocaleString("en", digits);
}

function signed(number) {
  return number.toLocaleString("en", {
    signDisplay: "always", maximumSignificantDigits: 3, maximumFractionDigits: 2, roundingPriority: "morePrecision",
  });
}

for (const box of [text, ...fields]) box.addEventListener("input", () => update());
// After Back, the browser puts the text in the box again with no input event.
addEventListener("pageshow", () => update(history.state));
