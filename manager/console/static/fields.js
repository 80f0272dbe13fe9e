// Moves a JSON document into a form's fields and back. A field's name is a path, such as `git.url`.
// Only what the person changed is written, so keys that no field shows are kept.

import { on, valueAt } from "./dom.js";

const SCOPE = "[data-item], form";
const originals = new WeakMap(); // a form or an item: what it was filled with
const shown = new WeakMap(); // a field: its value just after that

const isMapping = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isEmpty = (value) => value === undefined || (typeof value === "object" && !Object.keys(value ?? {}).length);
const asList = (value) => (Array.isArray(value) ? value : []);
const itemsOf = (field) => [...field.querySelector(".items").children];
const boxesOf = (field) => [...field.querySelectorAll("input")];

function showText(field, value) {
  if (field.options && value != null && ![...field.options].some((option) => option.value === String(value))) {
    field.add(new Option(value));
  }
  if (field.options && value == null) field.selectedIndex = 0;
  else field.value = value ?? "";
}

const KINDS = {
  text: { show: showText, read: (field) => field.value || undefined },
  exact: { show: showText, read: (field) => field.value },
  number: { show: showText, read: ({ value }) => (/^-?\d+$/.test(value.trim()) ? Number(value) : value || undefined) },
  flag: {
    show: (field, value) => (field.checked = /^(true|yes|on|1)$/i.test(value)),
    read: (field) => field.checked,
  },
  words: {
    show: (field, value) => (field.value = asList(value).join(", ")),
    read: (field) =>
      field.value
        .split(/[,，]/)
        .map((word) => word.trim())
        .filter(Boolean),
  },
  choices: {
    show(field, value) {
      for (const box of boxesOf(field))
        box.checked = value ? asList(value).map(String).includes(box.value) : box.defaultChecked;
    },
    read: (field) =>
      boxesOf(field)
        .filter((box) => box.checked)
        .map((box) => box.value),
  },
  items: {
    show: (field, value) => showItems(field, asList(value)),
    read: (field) =>
      itemsOf(field)
        .map(read)
        .map((item) => shortened(item, field.dataset.short)),
  },
  pairs: {
    show: (field, pairs) =>
      showItems(
        field,
        Object.entries(isMapping(pairs) ? pairs : {}).map(([key, value]) => ({ key, value })),
      ),
    read: (field) =>
      Object.fromEntries(
        itemsOf(field)
          .map(read)
          .filter(({ key, value }) => key || value)
          .map(({ key, value }) => [key ?? "", value ?? ""]),
      ),
  },
};

/** An item may be written as just one of its keys: `app-01` for `{target: app-01}`. */
function shortened(item, key) {
  return key && Object.keys(item).join() === key ? item[key] : item;
}

function showItems(field, values) {
  field.querySelector(".items").replaceChildren();
  for (const value of values) addItem(field, isMapping(value) ? value : { [field.dataset.short ?? "name"]: value });
}

function addItem(field, values) {
  const item = field.querySelector(":scope > template").content.firstElementChild.cloneNode(true);
  field.querySelector(".items").append(item);
  fill(item, values);
  return item;
}

const kindOf = (field) => KINDS[field.dataset.kind ?? "text"];
const isOff = (field) => Boolean(field.closest("[data-when][hidden]"));
const valueOf = (field) => (isOff(field) ? undefined : kindOf(field).read(field));

function within(scope, selector) {
  return [...scope.querySelectorAll(selector)].filter((found) => found.parentElement.closest(SCOPE) === scope);
}

/** `data-when="type=go|npm"` shows a part only while the field `type` has one of those values. */
function applyConditions(scope) {
  for (const part of within(scope, "[data-when]")) {
    const [name, values] = part.dataset.when.split("=");
    part.hidden = !values.split("|").includes(within(scope, `[name="${name}"]`)[0].value);
  }
}

export function fill(scope, values) {
  const fields = within(scope, "[name]");
  originals.set(scope, values);
  for (const field of fields) kindOf(field).show(field, valueAt(values, field.name));
  applyConditions(scope);
  for (const field of fields) shown.set(field, JSON.stringify(valueOf(field)));
}

export function read(scope) {
  const values = structuredClone(originals.get(scope) ?? {});
  // Two fields may have one name, of which the one that shows must come last.
  for (const field of within(scope, "[name]").sort((a, b) => isOff(b) - isOff(a))) {
    const value = valueOf(field);
    const isMissing = field.hasAttribute("aria-required") && valueAt(values, field.name) === undefined;
    if (isMissing || JSON.stringify(value) !== shown.get(field)) put(values, field.name.split("."), value);
    // Left out, it would get its default, such as all targets: the opposite of ticking none.
    if (field.matches("[data-kind=choices][aria-required]")) values[field.name] ??= [];
  }
  return values;
}

/** Like `read`, but says outright which keys were emptied, since a PUT keeps those that it does not get. */
export function readChanges(form) {
  const emptied = Object.entries(originals.get(form) ?? {}).map(([key, value]) => [
    key,
    Array.isArray(value) ? [] : null,
  ]);
  return { ...Object.fromEntries(emptied), ...read(form) };
}

function put(values, [key, ...rest], value) {
  if (rest.length) {
    const inner = isMapping(values[key]) ? values[key] : {};
    put(inner, rest, value);
    value = inner;
  }
  if (isEmpty(value)) delete values[key];
  else values[key] = value;
}

/** Each field and item under the path by which the API names it, such as `steps[0].run`. */
export function* places(scope, prefix = "") {
  for (const field of within(scope, "[name]").filter((field) => !isOff(field))) {
    const path = prefix + field.name;
    yield [path, field];
    if (!field.querySelector(".items")) continue;
    for (const [index, item] of itemsOf(field).entries()) {
      const own = field.dataset.kind === "pairs" ? `${path}.${read(item).key ?? ""}` : `${path}[${index}]`;
      yield [own, item];
      yield* places(item, `${own}.`);
    }
  }
}

export function enableFields() {
  on("change", "select[name]", (field) => applyConditions(field.closest(SCOPE)));
  on("click", "[data-add]", (button) => {
    const item = addItem(button.closest("fieldset"), JSON.parse(button.dataset.add));
    item.querySelector("input, select, textarea").focus();
  });
  on("click", "[data-remove]", (button) => {
    const item = button.closest("[data-item]");
    item.closest("fieldset").querySelector(":scope > [data-add]").focus();
    item.remove();
  });
  on("click", "[data-raise]", (button) => {
    const item = button.closest("[data-item]");
    if (item.previousElementSibling) item.after(item.previousElementSibling);
  });
}
