// Keys are arbitrary bytes. One is written as it is if that cannot mislead, and
// otherwise in quotes with \x escapes, which redis-cli and `heatsink prewarm` read too.

/** @import {Key} from "./types.js" */

/** What cannot be seen, looks like a space, or reorders the text around it. */
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;
/** How many characters a shortened name keeps at each end. */
const KEPT_AT_ENDS = 48;
const QUOTED = /^"((?:[^"\\]|\\x[\da-fA-F]{2}|\\u[\da-fA-F]{4}|\\U[\da-fA-F]{8}|\\[abfnrtv"\\])*)"$/;
/** @type {Record<string, string>} */
const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** Returns UTF-8 as a binary string, which has a character for each byte. @param {string} text */
const encode = (text) => Array.from(new TextEncoder().encode(text), (b) => String.fromCharCode(b)).join("");

/** Reports whether the API's text for a key has lost some of its bytes. @param {Key} key */
const isLossy = (key) => key.key_base64 !== undefined && key.key.includes("\ufffd");

/** @param {Key} key */
const bytesOf = (key) => (isLossy(key) ? atob(key.key_base64 ?? "") : encode(key.key));

/** Differs between any two keys. @param {Key} key */
export const keyId = (key) => `${key.db}${key.key_base64 === undefined ? ":" + key.key : "=" + key.key_base64}`;

/** @param {Key} key */
export function keyText(key) {
  const name = key.key;
  if (!isLossy(key) && name !== "" && name === name.trim() && !name.startsWith('"') && name.search(UNSEEN) < 0) return name;
  const hex = (/** @type {string} */ byte) => "\\x" + byte.charCodeAt(0).toString(16).padStart(2, "0");
  return `"${spelt(key, /["\\]/g, hex)}"`;
}

/**
 * Returns a key with the bytes that cannot be seen replaced. Its other letters stay, unless it is binary data.
 * @param {Key} key @param {RegExp} special What needs a backslash. @param {(byte: string) => string} replace
 */
function spelt(key, special, replace) {
  const replaced = (/** @type {string} */ binary) => binary.replace(/[^ -~]/g, replace);
  if (isLossy(key)) return replaced(bytesOf(key).replace(special, "\\$&"));
  return key.key.replace(special, "\\$&").replace(UNSEEN, (character) => replaced(encode(character)));
}

/** Leaves out the middle of long labels, except where two would then look the same. @param {string[]} labels */
export function shortened(labels) {
  const short = labels.map((label) => {
    const characters = [...label];
    return characters.length > 2 * KEPT_AT_ENDS + 3 ? `${characters.slice(0, KEPT_AT_ENDS).join("")} … ${characters.slice(-KEPT_AT_ENDS).join("")}` : label;
  });
  return short.map((text, i) => (short.indexOf(text) === short.lastIndexOf(text) ? text : (labels[i] ?? text)));
}

/** Is keyText with the database, unless that is 0. @param {Key} key */
export const keyLabel = (key) => keyText(key) + (key.db ? ` (db ${key.db})` : "");

/** Is keyLabel without the middle of a long name. @param {Key} key */
export const shortLabel = (key) => shortened([keyLabel(key)]).join("");

/** Returns the key that an event or advice is about, if any. @param {Partial<Key>} item @returns {Key | undefined} */
export const namedIn = ({ key, key_base64, db = 0 }) => (key === undefined ? undefined : { key, key_base64, db });

/** Undoes keyText. @param {string} text @param {number} db @returns {Key} */
export function parseKey(text, db) {
  text = text.trim();
  if (text === "") throw new Error('the key is missing; the empty key is written ""');
  if (!text.startsWith('"')) return { key: text, db };
  const quoted = QUOTED.exec(text)?.[1];
  if (quoted === undefined) throw new Error(`${text} starts with a quote, so it must be one quoted key, such as "a \\"b\\"\\xff"`);
  const binary = encode(quoted).replace(/\\(x..|u.{4}|U.{8}|.)/g, (_, /** @type {string} */ escape) => {
    if (escape.length === 1) return ESCAPES[escape] ?? escape;
    const code = parseInt(escape.slice(1), 16);
    return escape.startsWith("x") ? String.fromCharCode(code) : encode(String.fromCodePoint(code));
  });
  const key = new TextDecoder("utf-8", { ignoreBOM: true }).decode(Uint8Array.from(binary, (c) => c.charCodeAt(0)));
  return encode(key) === binary ? { key, db } : { key, key_base64: btoa(binary), db };
}

/** Returns a pattern for a key. A pattern is text, so ? stands in for the bytes that are not. The API trims a space at an end unless it is escaped. @param {Key} key */
export const patternFor = (key) => spelt(key, /[*?[<\\]|^ | $/g, () => "?");

/** A family is learnt from keys, and is as little to be trusted. @param {string} pattern */
export const patternText = (pattern) => keyText({ key: pattern, db: 0 });
