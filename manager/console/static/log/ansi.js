// Turns a line with terminal escapes into spans.

const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)|[\x00-\x08\x0b-\x1f\x7f]/g;
const SWITCHES = {
  1: { fontWeight: "700" },
  2: { opacity: "0.75" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

function paletteColour(index, isBackground) {
  if (index < 16)
    return isBackground ? `color-mix(in srgb, var(--ansi-${index % 8}) 35%, black)` : `var(--ansi-${index % 8})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + (index - 232) * 10)})`;
  const level = (size) => [0, 95, 135, 175, 215, 255][Math.floor((index - 16) / size) % 6];
  return `rgb(${[36, 6, 1].map(level)})`;
}

function restyled(before, parameters) {
  const codes = parameters.replace("::", ":").split(/[;:]/).map(Number);
  let style = { ...before };
  while (codes.length) {
    const code = codes.shift();
    const [group, index] = [Math.floor(code / 10), code % 10];
    const isBackground = group === 4 || group === 10;
    const property = isBackground ? "backgroundColor" : "color";
    if (code === 0) style = {};
    else if (code in SWITCHES) Object.assign(style, SWITCHES[code]);
    else if (code === 38 || code === 48) {
      style[property] = codes.shift() === 5 ? paletteColour(codes.shift(), isBackground) : `rgb(${codes.splice(0, 3)})`;
    } else if ([3, 4, 9, 10].includes(group)) style[property] = paletteColour(index, isBackground);
  }
  return style;
}

function* runsOf({ text, style = {} }) {
  let position = 0;
  for (const escape of text.matchAll(ESCAPE)) {
    yield [text.slice(position, escape.index), style];
    position = escape.index + escape[0].length;
    if (escape[2] === "m") style = restyled(style, escape[1]);
  }
  yield [text.slice(position), style];
}

/** The style that a line leaves switched on. A line's `style` is the one that it begins with. */
export const styleAfter = (line) => [...runsOf(line)].at(-1)[1];

/** `wanted` is in lower case, and is marked wherever it occurs, also across a change of colour. */
export function coloured(line, wanted) {
  const runs = [...runsOf(line)].filter(([text]) => text);
  const plain = runs
    .map(([text]) => text)
    .join("")
    .toLowerCase();
  const isMarked = new Uint8Array(wanted ? plain.length : 0);
  for (let at = wanted ? plain.indexOf(wanted) : -1; at >= 0; at = plain.indexOf(wanted, at + wanted.length)) {
    isMarked.fill(1, at, at + wanted.length);
  }
  const spans = [];
  let offset = 0;
  for (const [text, style] of runs) {
    for (let start = 0, end; start < text.length; start = end) {
      const marked = isMarked[offset + start];
      for (end = start + 1; end < text.length && isMarked[offset + end] === marked;) end++;
      const span = document.createElement(marked ? "mark" : "span");
      if (!marked) Object.assign(span.style, style);
      span.textContent = text.slice(start, end);
      spans.push(span);
    }
    offset += text.length;
  }
  return spans;
}
