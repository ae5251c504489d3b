// The types of the copy beside this file are those of the pinned npm package.
import uPlot from "uplot";
export default uPlot;
