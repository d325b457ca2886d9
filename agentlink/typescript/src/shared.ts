// What both entry points export.

export type { BoardSetOptions, BoardWatchOptions, Lock } from "./boards.js";
export type { Attach, GetOptions, PutOptions } from "./caller.js";
export type { AskOptions, Client, DetachOptions, RecvOptions } from "./client.js";
export type { ReplyOptions, SendOptions } from "./client.js";
export {
  BulkheadError,
  CancelledError,
  ConflictError,
  DeadError,
  DeadlockError,
  DeniedError,
  FullError,
  GoneError,
  InvalidError,
  NotFoundError,
  NotHeldError,
  RejectedError,
  RequestError,
  StoppedError,
  StorageError,
  TimedOutError,
  TooLargeError,
  UnavailableError,
  UnsupportedError,
} from "./errors.js";
export type { Frame, Named } from "./frames.js";
export type {
  Attachment,
  Entry,
  Identity,
  Message,
  Peer,
  Reply,
  Stall,
  Status,
  Stepped,
} from "./records.js";
export { Answer, type AnswerOptions, type Handler, RetryError } from "./serving.js";
export type { ServeOptions } from "./serving.js";
export { Step, type StepSendOptions } from "./step.js";
export { version } from "./version.js";
export type { Abortable, Waiting } from "./waiting.js";
