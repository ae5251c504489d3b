// Keys are arbitrary bytes. One is written as it is if that cannot mislead, and
// otherwise in quotes with \x escapes, which redis-cli and `heatsink prewarm` read too.

/** @import {Key} from "./types.js" */

/** What cannot be seen, looks like a space, or reorders the text around it. */
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/u;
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
  if (!isLossy(key) && name !== "" && name === name.trim() && !name.startsWith('"') && !UNSEEN.test(name)) return name;
  const hex = (/** @type {string} */ byte) => "\\x" + byte.charCodeAt(0).toString(16).padStart(2, "0");
  return `"${bytesOf(key).replace(/["\\]/g, "\\$&").replace(/[^ -~]/g, hex)}"`;
}

/** Is keyText with the database, unless that is 0. @param {Key} key */
export const keyLabel = (key) => keyText(key) + (key.db ? ` (db ${key.db})` : "");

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

/** Returns a pattern for a key. A pattern is text, so ? stands in for the bytes that are not. @param {Key} key */
export function patternFor(key) {
  const literal = (/** @type {string} */ text) => text.replace(/[*?[<\\]/g, "\\$&");
  return isLossy(key) || UNSEEN.test(key.key) ? literal(bytesOf(key)).replace(/[^ -~]/g, "?") : literal(key.key);
}
