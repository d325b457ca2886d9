// The page: the list of sessions at #/, and one session at #/NAME.

import { token } from "./api.js";
import { h, render } from "./dom.js";
import { Session } from "./views/session.js";
import { Sessions } from "./views/sessions.js";
import { lockedOut } from "./views/top_bar.js";

function show() {
  const name = /^#\/([^/]+)$/.exec(location.hash)?.[1];
  document.title = name ? `${name} · Bulkhead` : "Bulkhead";
  const page = name ? h(Session, { key: name, name }) : h(Sessions, {});
  render(token ? page : lockedOut(), document.body);
}

addEventListener("hashchange", show);
show();
