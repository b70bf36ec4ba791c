const [text, status, answer, labels, subject, words, more, strongest] = document.querySelectorAll(
  "#text, #status, #answer, #labels, #subject, #words, #more, #strongest",
);
const PAUSE_MS = 150, SLOW_MS = 1000, RETRY_MS = 1000, TIMEOUT_MS = 30_000;
const OTHER_LABELS = 4, STRONGEST_WORDS = 8;
const TOKENS_AT_ONCE = 1000; // A browser takes a minute to lay out 100,000 marks.
const FAINT = 0.1; // A word with less of the largest effect is not underlined.
let latest = new AbortController();

const count = (number) => Number(number).toLocaleString("en");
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
  words.replaceChildren();
  try {
    await job(signal);
  } catch (error) {
    if (!signal.aborted) say(error.message);
  }
}

// Tries until the server answers. A refusal is thrown, with the server's reason.
async function post(route, fields, signal) {
  const body = JSON.stringify(fields);
  for (;;) {
    signal.throwIfAborted();
    const slow = setTimeout(() => {
      if (!status.textContent) say("Waiting for the server. The answer will appear when it responds.");
    }, SLOW_MS);
    let response, content;
    try {
      const either = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
      response = await fetch(route, { method: "POST", body, signal: either });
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

function update(chosen) {
  answer.replaceChildren();
  labels.replaceChildren();
  begin(async (signal) => {
    await sleep(PAUSE_MS);
    signal.throwIfAborted();
    const typed = text.value.toWellFormed();
    if (!typed.trim()) return;
    checkLength(typed, text.dataset.maxLabelled, "The server takes texts of");
    const predict = async (k) => (await post("predict", { texts: [typed], k }, signal)).predictions[0];
    const given = await predict();
    const ranked = "value" in given ? given : await predict(given.labels.length + OTHER_LABELS);
    if (given.value === null || ranked.labels?.length === 0) return say("The text has no words.");
    if ("value" in given) {
      const digits = { maximumSignificantDigits: 4, maximumFractionDigits: 2, roundingPriority: "morePrecision" };
      answer.append("Value: ", element("data", { value: given.value }, given.value.toLocaleString("en", digits)));
      return explain(typed, undefined, signal);
    }
    showAnswer(given.labels);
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
    const reason = "No label reaches its threshold, or the model knows none of these words.";
    answer.append("No label ", element("span", { className: "note" }, reason));
  }
}

// Each label may have its own threshold, so those that are given need not be the likeliest.
function showLabels(typed, given, ranked, chosen) {
  const pairs = (found) => found.labels.map((label, n) => [label, found.probabilities[n]]);
  const shown = new Map([...pairs(given), ...pairs(ranked)]);
  for (const [label, probability] of shown) {
    const onchange = () => {
      history.replaceState(label, "");
      begin((signal) => explain(typed, label, signal));
    };
    const isGiven = given.labels.includes(label);
    const tag = isGiven ? [" ", element("span", { className: "tag" }, "✓ predicted")] : [];
    labels.append(element(
      "label",
      { className: isGiven ? "given" : "" },
      element("input", { type: "radio", name: "label", autocomplete: "off", onchange }),
      element("span", { className: "name" }, labelName(label), ...tag),
      element("span", { className: "bar", style: `--share: ${100 * probability}%` }),
      element("data", { value: probability }, `${(100 * probability).toFixed(1)}%`),
    ));
  }
  labels.children[Math.max(0, [...shown.keys()].indexOf(chosen))].control.click();
}

async function explain(typed, label, signal) {
  checkLength(typed, text.dataset.maxExplained, "Words are highlighted only in texts of");
  const explanation = await post("explain", { text: typed, label }, signal);
  subject.replaceChildren(...(label === undefined ? ["the value"] : ["the score of ", labelName(label)]));
  highlight(explanation);
  listStrongest(explanation.tokens);
}

function highlight({ text: explained, tokens }) {
  const characters = [...explained]; // Offsets count code points, and a string's indices do not.
  const part = (start, stop) => characters.slice(start, stop).join("");
  const marked = tokens.filter((token) => token.start < token.stop && token.contribution);
  const largest = marked.reduce((most, token) => Math.max(most, Math.abs(token.contribution)), 0);
  let at = 0;
  more.onclick = () => {
    for (const { start, stop, contribution } of marked.splice(0, TOKENS_AT_ONCE)) {
      const strength = Math.abs(contribution) / largest;
      const look = {
        className: (contribution > 0 ? "for" : "against") + (strength < FAINT ? " faint" : ""),
        title: signed(contribution),
        style: `--strength: ${strength}`,
      };
      words.append(part(at, start), element("mark", look, part(start, stop)));
      at = stop;
    }
    if (!marked.length) words.append(part(at));
    more.hidden = !marked.length;
    more.textContent = `Show more: ${count(characters.length - at)} characters are left`;
  };
  more.onclick();
}

// The same effects as numbers, over the whole text. A word's repeats are added together.
function listStrongest(tokens) {
  const totals = new Map();
  for (const { text: word, start, stop, contribution } of tokens) {
    if (start < stop && contribution) totals.set(word, (totals.get(word) ?? 0) + contribution);
  }
  const best = [...totals].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1])).slice(0, STRONGEST_WORDS);
  const item = ([word, total]) => element("li", {}, element("bdi", {}, word), ` ${signed(total)}`);
  strongest.replaceChildren(...(best.length ? best.map(item) : [element("li", {}, "None has any.")]));
}

function signed(number) {
  return number.toLocaleString("en", { signDisplay: "always", maximumSignificantDigits: 3 });
}

text.addEventListener("input", () => update());
// After Back, the browser puts the text in the box again with no input event.
addEventListener("pageshow", () => update(history.state));
