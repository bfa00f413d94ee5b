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

const MAX_NOTICES = 3;
/** Other agents' requests may come between the main agent's and its answer. */
const REQUEST_SEARCH_LIMIT = 50;
const SESSION_OWNED_MESSAGE =
  "Another process has this session open. This is what it has stored so far, to read only.";
const STOP_REASON_MESSAGES: Record<string, string> = {
  cancelled: "The turn was stopped.",
  max_tokens: "The answer was cut off at the model's token limit.",
  max_turn_requests: "The turn reached its limit of steps.",
  refusal: "The model refused to go on.",
};

export interface Notice {
  tone: "warning" | "error";
  text: string;
}

export interface StagedRevert {
  messageId: string;
  restored?: string[];
  conflicts?: string[];
}

/** One open session: what the views show of it, and what they can do to it. */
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
  /** Why it is not being followed. */
  readonly loadProblem = signal<Notice | null>(null);
  readonly connected = computed(() => this.#client.online.value && !this.loadProblem.value);
  readonly busy = computed(
    () => this.running.value || this.history.pendingPrompt.value !== null || !this.connected.value,
  );
  readonly draft: Signal<string>;
  readonly id: string;
  #client: Client;
  /**
   * Reads of the history wait for each other, so that an older one never lands last. They also wait
   * for those of an earlier visit, whose replay would pass for their own.
   */
  #readQueue: Signal<Promise<void>>;
  #promptInFlight = false;
  #compactionCount = 0;

  constructor(client: Client, id: string) {
    this.#client = client;
    this.id = id;
    this.history = new SessionHistory(client, id);
    this.draft = cachedSignal(client, `draft of ${id}`, "");
    this.#readQueue = cachedSignal(client, `reading of ${id}`, Promise.resolve());
  }

  /** Follows the session, over every new connection, until the returned function is called. */
  subscribe(): () => void {
    const stopListening = this.#client.onNotification((notification) =>
      this.#handleNotification(notification),
    );
    let connections = 0;
    const stopWatchingConnection = this.#client.online.subscribe(
      (online) => online && this.#queueLoad(connections++ === 0 ? "reload" : "catchUp"),
    );
    return () => {
      stopListening();
      stopWatchingConnection();
      // Nothing will say when the turn ends, and a refused prompt must still go back to the draft.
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
    const before = this.mode.value;
    this.mode.value = modeId;
    return this.#runAction(async () => {
      await this.#client.call("session/set_mode", { sessionId: this.id, modeId }).catch((error) => {
        this.mode.value = before;
        throw error;
      });
    });
  }

  compact() {
    const before = this.#compactionCount;
    return this.#runAction(async () => {
      await this.#client.call("_onbook/session/compact", { sessionId: this.id });
      if (this.#compactionCount === before)
        this.#showNotice("warning", "There is nothing to compact yet.");
    });
  }

  /** The id of the request that led to the answer at `seq`. */
  findRequestId(seq: number) {
    return this.#runAction(async () => {
      const params = { sessionId: this.id, before: Math.ceil(seq), limit: REQUEST_SEARCH_LIMIT };
      const { requests } = await this.#client.call("_onbook/session/requests", params);
      return (requests.find((request) => request.agent === "main") ?? requests[0])?.id;
    });
  }

  /** Gives the new session's id. */
  fork() {
    return this.#runAction(async () => {
      const { cwd, additionalDirectories } = await this.#describe();
      const params = { sessionId: this.id, cwd, additionalDirectories };
      return (await this.#client.call("session/fork", params)).sessionId;
    });
  }

  stageRevert(messageId: string) {
    return this.#runAction(async () => {
      const params = { sessionId: this.id, messageId };
      const files = await this.#client.call("_onbook/session/revert", params);
      this.stagedRevert.value = { messageId, ...files };
    });
  }

  finishRevert(how: "clear" | "commit") {
    return this.#runAction(async () => {
      await this.#client.call(`_onbook/session/revert_${how}`, { sessionId: this.id });
      if (how === "clear") this.stagedRevert.value = null;
    });
  }

  dismissNotice(notice: Notice) {
    this.notices.value = this.notices.value.filter((it) => it !== notice);
  }

  #queueLoad(how: "catchUp" | "reload") {
    this.#queueRead(() =>
      this.#load(how).catch((error: Error) => {
        if (error instanceof DisconnectedError) throw error;
        this.loadProblem.value = { tone: "error", text: error.message };
      }),
    );
    if (this.history.pendingPrompt.value) this.#queueTranscriptRefresh();
  }

  async #load(how: "catchUp" | "reload") {
    let loadProblem: Notice | null = null;
    try {
      await this.history[how]((running) => {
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

  #queueRead(read: () => Promise<void>) {
    const next = async () => {
      const wasIdle = !this.#promptInFlight && !this.running.value;
      await read();
      // A prompt that was never stored goes back to its author.
      const pending = this.history.pendingPrompt.value;
      if (!pending || !wasIdle || this.#promptInFlight || this.running.value) return;
      this.history.pendingPrompt.value = null;
      this.draft.value = [pending.text, this.draft.value].filter(Boolean).join("\n\n");
    };
    const queue = this.#readQueue.peek().then(next);
    this.#readQueue.value = queue.catch((error) => this.#reportError(error));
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
      if (params.code === "model-retry") this.#discardFailedText();
      this.#showNotice("warning", params.message);
    }
  }

  /** Only the server knows whether the last text was of the request that failed. */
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

  #handleEvent(news: SessionEvent) {
    if (news.event === "compacted") this.#compactionCount++;
    if (news.event === "compacted" || news.event === "reload") {
      this.reload();
      return;
    }
    this.running.value = news.event === "started";
    if (news.event === "failed") {
      this.#discardFailedText();
      this.#showNotice("error", news.message);
    }
    if (news.event === "ended") this.#showNotice("warning", STOP_REASON_MESSAGES[news.stopReason]);
    if (!this.running.value && !this.#promptInFlight) this.#queueTranscriptRefresh();
  }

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
    // The banner says that, and catching up shows what became of the request.
    if (error instanceof DisconnectedError) return;
    // The end of the turn has said that.
    if (error instanceof RpcError && error.code === "cancelled") return;
    this.#showNotice("error", error.message);
  }

  #showNotice(tone: Notice["tone"], text?: string) {
    if (!text) return;
    const others = this.notices.value.filter((notice) => notice.text !== text);
    this.notices.value = [...others, { tone, text }].slice(-MAX_NOTICES);
  }
}
