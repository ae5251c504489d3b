// The admin token, and the form that asks for it.

import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const NAME = "heatsink-token";

const field = byId("token", HTMLInputElement);
const forget = byId("forget-token");
let token = recall("sessionStorage", NAME);

export const currentToken = () => token;

/** @param {string} next */
function keep(next) {
  token = next;
  remember("sessionStorage", NAME, token);
  forget.hidden = token === "";
}

/** Drops the token, which the sidecar has refused, and asks for another. The form must be showing. */
export function askForToken() {
  byId("token-problem").textContent = token && "The sidecar refused that token.";
  keep("");
  field.focus();
}

/** @param {() => void} entered Called when there is a new token to try. */
export function setUpToken(entered) {
  forget.hidden = token === "";
  forget.onclick = () => {
    keep("");
    location.reload(); // drops all that the token has shown
  };
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    keep(field.value.trim());
    field.value = "";
    entered();
  };
}
