import type { Methods } from "./methods";

const CLOSE_CODE_MESSAGE_TOO_BIG = 1009;

/** A request or a notification from the server. */
export interface IncomingMessage {
  id?: number;
  method: string;
  params: unknown;
}

interface RpcResponse {
  id: number;
  result?: unknown;
  error?: { message: string; data?: { code?: string } };
}

interface PendingRequest {
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/** The connection closed before the response arrived. The request may or may not have run. */
export class DisconnectedError extends Error {
  constructor(closeCode?: number) {
    super(
      closeCode === CLOSE_CODE_MESSAGE_TOO_BIG
        ? "The server closed the connection, because a message was over its message_bytes limit."
        : "The connection to the server was lost.",
    );
  }
}

/** An error response from the server. `code` is Onbook's error code, such as `session-owned`. */
export class RpcError extends Error {
  readonly code?: string;

  constructor(message: string, code?: string) {
    super(message);
    this.code = code;
  }
}

/** JSON-RPC over one WebSocket. */
export class RpcConnection {
  /** Resolves with the close code. */
  readonly closed: Promise<number>;
  readonly opened: Promise<void>;
  #socket: WebSocket;
  #lastId = 0;
  #pendingRequests = new Map<number, PendingRequest>();

  constructor(endpoint: URL, token: string, onMessage: (message: IncomingMessage) => void) {
    const url = endpoint.href.replace(/^http/, "ws");
    const socket = new WebSocket(url, ["acp", `bearer.${token}`]);
    this.#socket = socket;
    this.closed = new Promise((resolve) => {
      socket.onclose = ({ code }) => {
        for (const { reject } of this.#pendingRequests.values()) {
          reject(new DisconnectedError(code));
        }
        resolve(code);
      };
    });
    this.opened = new Promise((resolve, reject) => {
      socket.onopen = () => resolve();
      socket.addEventListener("close", () => reject(new DisconnectedError()));
    });
    socket.onmessage = ({ data }) => {
      const message: IncomingMessage | RpcResponse = JSON.parse(data);
      if ("method" in message) onMessage(message);
      else this.#handleResponse(message);
    };
  }

  call<M extends keyof Methods>(method: M, params: Methods[M][0]): Promise<Methods[M][1]> {
    if (this.#socket.readyState !== WebSocket.OPEN) return Promise.reject(new DisconnectedError());
    const id = ++this.#lastId;
    this.send({ id, method, params });
    return new Promise((resolve, reject) => this.#pendingRequests.set(id, { resolve, reject }));
  }

  send(message: object) {
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  }

  close() {
    this.#socket.close();
  }

  #handleResponse({ id, result, error }: RpcResponse) {
    const pending = this.#pendingRequests.get(id);
    this.#pendingRequests.delete(id);
    if (error) pending?.reject(new RpcError(error.message, error.data?.code));
    else pending?.resolve(result);
  }
}
