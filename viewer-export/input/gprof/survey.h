// Looks at the shapes of frames, which say what a frame holds without decoding its events.
#pragma once

#include "viewer-export/input/gprof/frame_reader.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

Survey SurveyFrames(const TraceBytes& bytes, const Process& process, Survey::Questions questions);

}  // namespace gpuprof
