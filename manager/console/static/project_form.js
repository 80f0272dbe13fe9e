// The project's form and its YAML tab, which are two views of one document.

import { Refusal, call, root } from "./api.js";
import { on, t, toast } from "./dom.js";
import { fill, places, read } from "./fields.js";
import { attempt } from "./forms.js";
import { refresh } from "./live.js";

const form = document.getElementById("project");
const editor = document.getElementById("yaml");
const { project } = form.dataset;
let revision = Number(form.dataset.revision);
let saved, inEditor, editorText;

const fromFields = () => JSON.stringify(read(form));
const isYamlShown = () => !editor.closest("[data-view]").hidden;

function begin(values) {
  fill(form, values);
  saved = fromFields();
}

async function parseEditor() {
  if (editor.value === editorText) return;
  fill(form, (await call("POST", "yaml/parse", { text: editor.value })).document);
  [inEditor, editorText] = [fromFields(), editor.value];
}

/** The text stays as it was typed, comments included, until a field is changed. */
async function writeEditor() {
  if (fromFields() === inEditor) return;
  editor.value = (await call("POST", "yaml/format", { document: read(form) })).text;
  [inEditor, editorText] = [fromFields(), editor.value];
}

async function showView(name) {
  await (name === "yaml" ? (isYamlShown() ? null : writeEditor()) : isYamlShown() && parseEditor());
  for (const view of form.querySelectorAll("[data-view]")) view.hidden = view.dataset.view !== name;
  for (const tab of form.querySelectorAll("[data-show]")) tab.ariaPressed = String(tab.dataset.show === name);
}

async function refuseIfChangedMeanwhile() {
  const expected = revision;
  revision = (await call("GET", `projects/${project}`)).revision;
  if (revision !== expected) {
    throw new Refusal(t("Someone else has changed this project. Reload to see that, or save again to overwrite it."));
  }
}

async function save() {
  if (isYamlShown()) await parseEditor();
  if (project) await refuseIfChangedMeanwhile();
  const stored = await call(project ? "PUT" : "POST", project ? `projects/${project}` : "projects", read(form));
  [saved, revision] = [fromFields(), stored.revision];
  if (!project) return location.assign(`${root}projects/${stored.id}`);
  history.replaceState(null, "", `${root}projects/${project}/settings`); // it may have a new name
  toast(t("Saved."));
  await refresh();
}

const run = (work) => attempt(form, work, new Map(isYamlShown() ? [["text", editor]] : places(form)));

begin(JSON.parse(form.dataset.document));
on("click", "[data-show]", (tab) => run(() => showView(tab.dataset.show)), form);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  run(save);
});
addEventListener("beforeunload", (event) => {
  if (fromFields() !== saved || (isYamlShown() && editor.value !== editorText)) event.preventDefault();
});
