// The connection test and the branch picker: both ask an agent for the repository's refs.

import { call } from "./api.js";
import { element, icon, on, prose, t } from "./dom.js";
import { read } from "./fields.js";

const PICKER = "[data-refs] input[list]";

/** An admin may try settings that are not saved yet. Anyone else asks about the stored project. */
function ask(box) {
  const { agent, project } = box.dataset;
  if (!agent) return call("GET", `projects/${project}/refs`);
  const { url = "", keyScope, credential } = read(box.closest("form")).git ?? {};
  const git = { url, credential, keyScope: project ? keyScope : undefined };
  return call("POST", `agents/${agent}/probe`, { kind: "git_probe", git, projectId: project });
}

async function load(box) {
  const say = (status, text) => {
    const note = element("span", `status ${status}`, icon(status), element("span", "", ...prose(text)));
    box.querySelector("output").replaceChildren(note);
  };
  say("running", t("Asking the repository…"));
  try {
    const { ok, message, branches, tags } = await ask(box);
    if (!ok) return say("failed", message);
    const offered = branches.map(({ name }) => name);
    // A bare name is trusted only as a branch.
    if ("tags" in box.dataset) offered.push(...tags.map(({ name }) => `refs/tags/${name}`));
    box.querySelector("datalist").replaceChildren(...offered.map((name) => new Option(name)));
    say(
      "success",
      t("Connected. Branches: {branches}, tags: {tags}.", { branches: branches.length, tags: tags.length }),
    );
  } catch (refusal) {
    say("failed", refusal.fields[0]?.[1] ?? refusal.message);
  }
}

function loadOnce(field) {
  const box = field.closest("[data-refs]");
  if (!box.querySelector("output").hasChildNodes()) load(box);
}

export function enableRefs() {
  on("click", "[data-refs] button", (button) => load(button.closest("[data-refs]")));
  on("pointerdown", PICKER, loadOnce);
  on("keydown", PICKER, (field, event) => event.key === "ArrowDown" && loadOnce(field));
}
