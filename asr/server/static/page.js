// Words and file names only ever become text nodes, never markup.
const $ = (id) => document.getElementById(id);
const player = $("player");

let current = new AbortController(); // of the file or recording that is shown
let recorded = null; // { rate, blocks, playable }, if that is a recording
let stopRecording = null;
let stopTimer;

function say(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

function begin() {
  current.abort();
  current = new AbortController();
  recorded = null;
  player.pause();
  player.hidden = $("legend").hidden = true;
  $("words").replaceChildren();
  $("partial").textContent = "";
  return current.signal;
}

function setAudio(blob) {
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(blob);
  player.hidden = false;
}

function addWord({ word, start, end }, confidence) {
  const span = document.createElement("span");
  span.className = "word";
  span.textContent = word;
  span.title = `${start.toFixed(2)} s, ${Math.round(100 * confidence)}% sure`;
  span.role = "button";
  span.tabIndex = 0;
  span.style.setProperty("--doubt", (0.8 * (1 - confidence)).toFixed(2));
  span.onclick = () => play(start, end);
  span.onkeydown = (event) => event.key === "Enter" && play(start, end);
  $("words").append(span, " ");
  $("legend").hidden = false;
}

async function play(start, end) {
  const margin = 0.05;
  clearTimeout(stopTimer);
  if (recorded) makePlayable();
  player.currentTime = Math.max(0, start - margin);
  try {
    await player.play();
  } catch (error) {
    if (error.name !== "AbortError") say("This browser cannot play that kind of file.", true);
    return;
  }
  clearTimeout(stopTimer);
  stopTimer = setTimeout(() => player.pause(), 1000 * (end + margin - player.currentTime));
}

async function transcribe(file) {
  const signal = begin();
  const form = new FormData();
  form.append("response_format", "verbose_json");
  form.append("timestamp_granularities[]", "word");
  form.append("file", file);
  say(`Transcribing ${file.name}…`);
  try {
    const headers = $("key").value ? { Authorization: `Bearer ${$("key").value}` } : {};
    const response = await fetch("v1/audio/transcriptions", { method: "POST", body: form, headers, signal });
    const answer = await response.json();
    if (answer.error) throw new Error(answer.error.message);
    setAudio(file);
    for (const word of answer.words) addWord(word, word.probability);
    say(answer.words.length ? file.name : `${file.name}: no speech was heard`);
  } catch (error) {
    if (!signal.aborted) say(`${file.name}: ${error.message}`, true);
  }
}

async function record() {
  const signal = begin();
  if (!navigator.mediaDevices) throw new Error("browsers allow it only on localhost or over HTTPS");
  const context = new AudioContext();
  await context.audioWorklet.addModule("static/microphone.js");
  // The model was trained on speech that nothing had filtered.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio });
  const node = new AudioWorkletNode(context, "microphone", { channelCount: 1, channelCountMode: "explicit" });
  const address = new URL(`?key=${encodeURIComponent($("key").value)}`, location.href);
  const socket = new WebSocket(address.href.replace(/^http/, "ws"));
  const recording = (recorded = { rate: context.sampleRate, blocks: [], playable: 0 });
  let refusal = "";

  const release = () => {
    if (stopRecording !== stop) return;
    stopRecording = node.port.onmessage = null;
    for (const track of media.getTracks()) track.stop();
    context.close();
    $("record").textContent = "Use the microphone";
  };
  const stop = (stopRecording = () => {
    release();
    if (socket.readyState === WebSocket.OPEN) socket.send('{"eof" : 1}');
    else socket.close();
  });
  signal.onabort = stop;
  $("record").textContent = "Stop";

  node.port.onmessage = ({ data }) => {
    recording.blocks.push(data);
    socket.send(data);
  };
  socket.onopen = () => {
    socket.send(JSON.stringify({ config: { sample_rate: recording.rate } }));
    context.createMediaStreamSource(media).connect(node);
    say("Listening…");
  };
  socket.onmessage = ({ data }) => {
    if (signal.aborted) return;
    const answer = JSON.parse(data);
    refusal = answer.error ?? "";
    $("partial").textContent = answer.partial ?? "";
    for (const word of answer.result ?? []) addWord(word, word.conf);
  };
  socket.onclose = ({ code }) => {
    release();
    if (signal.aborted) return;
    makePlayable();
    if (code === 1000) say("Recorded from the microphone");
    else say(refusal || "The connection to the server ended.", true);
  };
}

// Give the player all that has been recorded so far, as a WAV file.
function makePlayable() {
  const { rate, blocks, playable } = recorded;
  if (playable === blocks.length) return;
  recorded.playable = blocks.length;
  const bytes = blocks.length * blocks[0].byteLength;
  const long = (...values) => new Uint32Array(values);
  const short = (...values) => new Uint16Array(values);
  const format = ["fmt ", long(16), short(1, 1), long(rate, 2 * rate), short(2, 16)];
  const header = ["RIFF", long(36 + bytes), "WAVE", ...format, "data", long(bytes)];
  setAudio(new Blob([...header, ...blocks], { type: "audio/wav" }));
}

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files.length) transcribe(target.files[0]);
  target.value = "";
};
$("record").onclick = async ({ target }) => {
  if (stopRecording) return stopRecording();
  target.disabled = true;
  await record().catch((error) => say(`The microphone cannot be used: ${error.message}`, true));
  target.disabled = false;
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (event.dataTransfer.files.length) transcribe(event.dataTransfer.files[0]);
};

const { key, limits } = await (await fetch("health")).json();
$("key-field").hidden = !key;
$("limits").textContent = `A file may have up to ${limits.upload_mb} MB and ${limits.minutes} minutes.`;
