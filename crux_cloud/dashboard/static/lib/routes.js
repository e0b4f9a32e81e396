// Addresses. All are in the fragment, and all that varies is in its query, so any name or id is safe in one.

export function to(page, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${page}${search && `?${search}`}`;
}

/** Going to the page that is shown reads it again. */
export function go(page, query) {
  if (location.hash === to(page, query)) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = to(page, query);
}

export function current() {
  const [, page, search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { page: page || "overview", query: Object.fromEntries(new URLSearchParams(search)) };
}
