import { batch, computed, type Signal, signal } from "@preact/signals";
import type { Client } from "../protocol/client";
import { DisconnectedError, RpcError } from "../protocol/rpc";
import type {
  ServerNotification,
  SessionDescription,
  SessionEvent,
  SessionUpdate,
} from "../protocol/types";
import { cachedSignal } from "./cache";
import { SessionHistory } from "./history";

/** The warnings after which the model is asked again, so its next text starts a new answer. */
const REPEATED_REQUEST_CODES = ["model-retry", "model-fallback", "unusable-answer"];
const TURN_EVENTS = ["started", "ended", "failed"];
const MAX_NOTICES = 3;
/**
 * How many requests `findRequestId` searches. Other agents' requests may come between the main
 * agent's request and its answer.
 */
const REQUEST_SEARCH_LIMIT = 50;
const SESSION_OWNED_MESSAGE =
  "Another process has this session open. This is a read-only view of its stored history.";
const STOP_REASON_MESSAGES: Record<string, string> = {
  cancelled: "The turn was stopped.",
  max_tokens: "The answer was cut off at the model's token limit.",
  max_turn_requests: "The turn reached its step limit.",
  refusal: "The model refused to continue.",
};

/** The `SessionHistory` method that a load uses. */
type LoadKind = "catchUp" | "reload";

export interface Notice {
  tone: "warning" | "error";
  text: string;
}

export interface StagedRevert {
  messageId: string;
  restored?: string[];
  conflicts?: string[];
}

/** The state of one open session, and the actions that views can run on it. */
export class Session {
  readonly history: SessionHistory;
  /** Null until the history has loaded. */
  readonly description = signal<SessionDescription | null>(null);
  readonly title = signal<string | null>(null);
  readonly mode = signal("");
  readonly running = signal(false);
  readonly contextUsage = signal<{ used: number; size: number } | null>(null);
  readonly stagedRevert = signal<StagedRevert | null>(null);
  readonly notices = signal<Notice[]>([]);
  /** Why the session gets no live updates: loading failed, or another process has it open. */
  readonly loadProblem = signal<Notice | null>(null);
  readonly connected = computed(() => this.#client.online.value && !this.loadProblem.value);
  readonly busy = computed(
    () => this.running.value || this.history.pendingPrompt.value !== null || !this.connected.value,
  );
  readonly draft: Signal<string>;
  readonly id: string;
  #client: Client;
  /**
   * The tail of a promise chain that runs history reads one at a time, so that an older result
   * never overwrites a newer one. Earlier `Session` objects with the same id share the chain, since
   * a replay that one of them requested would otherwise be mistaken for this object's replay.
   */
  #readQueue: Signal<Promise<void>>;
  #promptInFlight = false;
  #compactionCount = 0;

  constructor(client: Client, id: string) {
    this.#client = client;
    this.id = id;
    this.history = new SessionHistory(client, id);
    this.draft = cachedSignal(client, `draft:${id}`, "");
    this.#readQueue = cachedSignal(client, `readQueue:${id}`, Promise.resolve());
  }

  /** Subscribes to the session, also after each reconnect. Returns a function that unsubscribes. */
  subscribe(): () => void {
    const stopListening = this.#client.onNotification((notification) =>
      this.#handleNotification(notification),
    );
    let isFirstConnection = true;
    const stopWatchingConnection = this.#client.online.subscribe((online) => {
      if (!online) return;
      const kind = isFirstConnection ? "reload" : "catchUp";
      isFirstConnection = false;
      this.#queueLoad(kind);
    });
    return () => {
      stopListening();
      stopWatchingConnection();
      // No event will report the end of the turn now. Clear the flag so that `#queueRead` can still
      // move a rejected prompt back to the draft.
      this.running.value = false;
    };
  }

  reload() {
    this.#queueLoad("reload");
  }

  async sendPrompt() {
    const text = this.draft.value.trim();
    if (!text || this.busy.value) return;
    this.history.addPendingPrompt(text);
    this.draft.value = "";
    this.#promptInFlight = true;
    const prompt = [{ type: "text", text }];
    await this.#runAction(() =>
      this.#client.call("session/prompt", { sessionId: this.id, prompt }),
    );
    this.#promptInFlight = false;
    this.#queueTranscriptRefresh();
  }

  cancel() {
    this.#client.cancel(this.id);
  }

  setMode(modeId: string) {
    const previousMode = this.mode.value;
    this.mode.value = modeId;
    return this.#runAction(async () => {
      try {
        await this.#client.call("session/set_mode", { sessionId: this.id, modeId });
      } catch (error) {
        this.mode.value = previousMode;
        throw error;
      }
    });
  }

  compact() {
    const countBefore = this.#compactionCount;
    return this.#runAction(async () => {
      await this.#client.call("_onbook/session/compact", { sessionId: this.id });
      if (this.#compactionCount === countBefore) {
        this.#showNotice("warning", "There is nothing to compact yet.");
      }
    });
  }

  /** Returns the id of the model request that produced the answer at `seq`. */
  findRequestId(seq: number) {
    return this.#runAction(async () => {
      const params = { sessionId: this.id, before: Math.ceil(seq), limit: REQUEST_SEARCH_LIMIT };
      const { requests } = await this.#client.call("_onbook/session/requests", params);
      const request = requests.find(({ agent }) => agent === "main") ?? requests[0];
      return request?.id;
    });
  }

  /** Forks the session. Returns the new session's id. */
  fork() {
    return this.#runAction(async () => {
      const { cwd, additionalDirectories } = await this.#describe();
      const params = { sessionId: this.id, cwd, additionalDirectories };
      const { sessionId } = await this.#client.call("session/fork", params);
      return sessionId;
    });
  }

  stageRevert(messageId: string) {
    return this.#runAction(async () => {
      const params = { sessionId: this.id, messageId };
      const files = await this.#client.call("_onbook/session/revert", params);
      this.stagedRevert.value = { messageId, ...files };
    });
  }

  finishRevert(outcome: "clear" | "commit") {
    return this.#runAction(async () => {
      await this.#client.call(`_onbook/session/revert_${outcome}`, { sessionId: this.id });
      if (outcome === "clear") this.stagedRevert.value = null;
    });
  }

  dismissNotice(notice: Notice) {
    this.notices.value = this.notices.value.filter((other) => other !== notice);
  }

  #queueLoad(kind: LoadKind) {
    this.#queueRead(() =>
      this.#load(kind).catch((error: Error) => {
        if (error instanceof DisconnectedError) throw error;
        this.loadProblem.value = { tone: "error", text: error.message };
      }),
    );
    if (this.history.pendingPrompt.value) this.#queueTranscriptRefresh();
  }

  async #load(kind: LoadKind) {
    let loadProblem: Notice | null = null;
    try {
      await this.history[kind]((running) => {
        this.running.value = running;
      });
    } catch (error) {
      if (!(error instanceof RpcError && error.code === "session-owned")) throw error;
      this.running.value = false;
      loadProblem = { tone: "warning", text: SESSION_OWNED_MESSAGE };
      await this.history.loadReadOnly();
    }
    const description = await this.#describe();
    const { title, mode, stagedRevert } = description;
    batch(() => {
      this.loadProblem.value = loadProblem;
      this.description.value = description;
      this.title.value = title;
      this.mode.value = mode;
      if (stagedRevert === this.stagedRevert.value?.messageId) return;
      this.stagedRevert.value = stagedRevert ? { messageId: stagedRevert } : null;
    });
  }

  #describe() {
    return this.#client.call("_onbook/session/describe", { sessionId: this.id });
  }

  #queueTranscriptRefresh() {
    this.#queueRead(() => this.history.loadTranscript());
  }

  /** Runs `read` after all earlier history reads have finished. */
  #queueRead(read: () => Promise<void>) {
    const task = async () => {
      const wasIdle = this.#isIdle();
      await read();
      // If no turn ran during the read, a prompt that is still pending was never stored.
      if (wasIdle && this.#isIdle()) this.#movePendingPromptToDraft();
    };
    const result = this.#readQueue.peek().then(task);
    this.#readQueue.value = result.catch((error) => this.#reportError(error));
  }

  #isIdle(): boolean {
    return !this.#promptInFlight && !this.running.value;
  }

  #movePendingPromptToDraft() {
    const pending = this.history.pendingPrompt.value;
    if (!pending) return;
    this.history.pendingPrompt.value = null;
    this.draft.value = [pending.text, this.draft.value].filter(Boolean).join("\n\n");
  }

  #handleNotification({ method, params }: ServerNotification) {
    if (params.sessionId !== this.id) return;
    if (method === "session/update") {
      this.history.applyUpdate(params.update, params._meta.onbook.seq);
      this.#handleUpdate(params.update);
    } else if (method === "_onbook/session/event") {
      this.history.advanceCursor(params.seq);
      this.#handleEvent(params);
    } else if (params.code === "lagged") {
      this.reload();
    } else {
      if (REPEATED_REQUEST_CODES.includes(params.code)) this.#discardFailedText();
      this.#showNotice("warning", params.message);
    }
  }

  /**
   * Removes the streamed text of a failed model request by reloading. Only the server knows whether
   * the last text belongs to that request.
   */
  #discardFailedText() {
    if (this.history.endsWithStreamedText) this.reload();
  }

  #handleUpdate(update: SessionUpdate) {
    const kind = update.sessionUpdate;
    if (kind === "usage_update") this.contextUsage.value = update;
    if (kind === "session_info_update") this.title.value = update.title;
    if (kind === "current_mode_update") this.mode.value = update.currentModeId;
    const changesTranscript = kind === "user_message_chunk" || kind === "current_mode_update";
    if (changesTranscript && this.history.isLive) this.#queueTranscriptRefresh();
  }

  #handleEvent(params: SessionEvent & { seq: number }) {
    if (params.event === "compacted") this.#compactionCount++;
    if (params.event === "compacted" || params.event === "reload") {
      this.reload();
      return;
    }
    // A replay has an event for each earlier turn that failed.
    if (!TURN_EVENTS.includes(params.event) || (params.event === "failed" && params.seq === 0))
      return;
    this.running.value = params.event === "started";
    if (params.event === "failed") {
      this.#discardFailedText();
      this.#showNotice("error", params.message);
    } else if (params.event === "ended") {
      this.#showNotice("warning", STOP_REASON_MESSAGES[params.stopReason]);
    }
    if (this.#isIdle()) this.#queueTranscriptRefresh();
  }

  /** Clears the notices and runs a user action. On failure, reports it and returns undefined. */
  async #runAction<T>(action: () => Promise<T>): Promise<T | undefined> {
    this.notices.value = [];
    try {
      return await action();
    } catch (error) {
      this.#reportError(error as Error);
      return undefined;
    }
  }

  #reportError(error: Error) {
    // The reconnect banner reports a disconnect, and catching up shows the request's outcome.
    if (error instanceof DisconnectedError) return;
    // The turn's `ended` event has already reported a cancellation.
    if (error instanceof RpcError && error.code === "cancelled") return;
    this.#showNotice("error", error.message);
  }

  #showNotice(tone: Notice["tone"], text?: string) {
    if (!text) return;
    const others = this.notices.value.filter((notice) => notice.text !== text);
    this.notices.value = [...others, { tone, text }].slice(-MAX_NOTICES);
  }
}
