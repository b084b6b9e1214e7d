package progress

// ShowOn is Show with the kind of output given.
var ShowOn = show
