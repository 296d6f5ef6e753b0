package file

var (
	MetaBucket, FormatKey, EnvironmentKey, LogBucket = metaBucket, formatKey, environmentKey, logBucket

	ReadBatches  = readBatches
	OpenLog      = openLogFile
	EncodeLogKey = encodeLogKey
)

func (f *logFile) AppendBatches(batches [][]byte) ([]uint64, error) { return f.appendBatches(batches) }

func (f *logFile) Close() { f.close() }

// EmptyLog deletes every batch, which makes bbolt free and write pages.
func EmptyLog(path, environment string) error {
	f, err := openLogFile(path, environment)
	if err != nil {
		return err
	}
	defer f.close()
	f.db.NoSync = true
	return f.deleteBatches(func(uint64) bool { return true })
}
