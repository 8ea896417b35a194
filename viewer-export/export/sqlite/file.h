// Lets SQLite write to a file that is already open. By itself it needs a path, which an unfinished
// output may not have, and locks, which many parallel file systems lack.
#pragma once

struct sqlite3;

namespace gpuprof::sqlite {

// As sqlite3_open. The descriptor stays the caller's. There can be no journal.
int OpenOnDescriptor(int descriptor, sqlite3** connection);

// The errno behind this thread's latest SQLITE_IOERR.
int LastFileError();

}  // namespace gpuprof::sqlite
