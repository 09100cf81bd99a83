// The page's small tools, and its one way to the server.
// Message text only ever reaches the page through textContent and text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const shownTime = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// What is stored here outlasts a reload, and belongs to this tab.
export const recall = (name, usual) => JSON.parse(sessionStorage.getItem(`review.${name}`)) ?? usual;
export const remember = (name, value) => sessionStorage.setItem(`review.${name}`, JSON.stringify(value));

export async function ask(path, body) {
  const token = recall("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const posted = body && {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  // Without the name and password that the page's own address may hold, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), posted || { headers });
  const answer = await response.json();
  if (response.status === 401) {
    remember("token", null);
    $("#sign-in-problem").textContent = token ? "That is not this flagger's token." : "";
    showSignIn(true);
  }
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

export function showSignIn(shown) {
  $("#sign-in").hidden = !shown;
  $("main").hidden = $("nav").hidden = $("footer").hidden = shown;
  if (shown) $("#token").focus();
}

// A failure stays until it is dismissed, whatever succeeds after it.
export function report(error) {
  if (error.status === 401) return;
  const text = error.status ? `Sorry: ${error.message}.` : "flagger cannot be reached.";
  if ([...$("#problems").children].some((shown) => shown.firstChild.textContent === text)) return;
  const dismiss = element("button", "", "Dismiss");
  dismiss.onclick = () => dismiss.parentElement.remove();
  $("#problems").append(element("p", "", text, dismiss));
}

export function afterPause(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(() => work().catch(report), 200);
  };
}
