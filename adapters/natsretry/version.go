package natsretry

import "fmt"

// versionKey is in the metadata of every stream that a server of 2.11 or later holds.
const versionKey = "_nats.ver"

// checkVersion refuses a server that would ignore a setting which the consumer needs.
func (s *source) checkVersion() error {
	const refusal = "%s needs NATS server %s or later, and the server %s"
	connected := s.conn.ConnectedServerVersion()
	switch {
	case s.Exclusive && olderThan(connected, 2, 11):
		return fmt.Errorf(refusal, s.names.exclusive, "2.11", "is "+connected)
	case s.Exclusive && s.stream.CachedInfo().Config.Metadata[versionKey] == "": // As behind a newer leaf node.
		return fmt.Errorf(refusal, s.names.exclusive, "2.11", "that holds the stream is older")
	case len(s.Filter) > 1 && olderThan(connected, 2, 10):
		return fmt.Errorf(refusal, "a Filter of several subjects", "2.10", "is "+connected)
	}
	return nil
}

// olderThan reports false for a version that it cannot read.
func olderThan(version string, major, minor int) bool {
	var hasMajor, hasMinor int
	_, err := fmt.Sscanf(version, "%d.%d", &hasMajor, &hasMinor)
	return err == nil && (hasMajor < major || hasMajor == major && hasMinor < minor)
}
