// Sends a form marked `data-call="POST agents"` to the API. Afterwards it goes to `data-go`,
// or shows the reply in its `<template data-result>`, or closes and says `data-done`.

import { Refusal, call, root } from "./api.js";
import { interpolate, on, toast, valueAt } from "./dom.js";
import { fill, readChanges } from "./fields.js";
import { refresh } from "./live.js";
import { clearProblems, showProblems } from "./problems.js";

export function prepare(form) {
  fill(form, JSON.parse(form.dataset.values));
  if ("auto" in form.dataset) form.requestSubmit();
}

/** Runs one piece of work for a form at a time, and shows what is refused. */
export async function attempt(form, work, known) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  clearProblems(form);
  try {
    await work();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    showProblems(form, error, known);
  } finally {
    form.ariaBusy = null;
  }
}

async function send(form) {
  const [method, template] = form.dataset.call.split(" ");
  const body = readChanges(form);
  const path = interpolate(template, body, encodeURIComponent);
  for (const [, key] of template.matchAll(/\{(\w+)\}/g)) delete body[key];
  const reply = await call(method, path, method === "DELETE" ? undefined : body);
  if ("go" in form.dataset) return location.assign(root + interpolate(form.dataset.go, reply, encodeURIComponent));
  const result = form.querySelector("template[data-result]");
  if (result) {
    form.replaceWith(bind(result.content.cloneNode(true), reply));
    document.querySelector("dialog[open] footer [data-close]")?.focus();
  } else {
    form.closest("dialog")?.close();
    if (form.dataset.done) toast(form.dataset.done);
  }
  await refresh();
}

function bind(fragment, values) {
  for (const part of fragment.querySelectorAll("[data-if], [data-unless]")) {
    if (Boolean(valueAt(values, part.dataset.if ?? part.dataset.unless)) !== "if" in part.dataset) part.remove();
  }
  for (const part of fragment.querySelectorAll("[data-text]"))
    part.textContent = interpolate(part.dataset.text, values);
  for (const part of fragment.querySelectorAll("[data-megabytes]")) {
    part.textContent = `${(values[part.dataset.megabytes] / 2 ** 20).toFixed(1)} MB`;
  }
  for (const part of fragment.querySelectorAll("template[data-each]")) {
    part.replaceWith(...(values[part.dataset.each] ?? []).map((item) => bind(part.content.cloneNode(true), item)));
  }
  return fragment;
}

export function enableForms() {
  document.querySelectorAll("form[data-values]").forEach(prepare);
  on("submit", "form[data-call]", (form, event) => {
    event.preventDefault();
    attempt(form, () => send(form));
  });
  on("change", "form[data-filter] select", (field) => field.form.requestSubmit());
}
