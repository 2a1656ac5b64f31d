// A leapfrog scheme with a lopsided stencil, a source that grows with time, and timers.
!grid = !stencil.field<[-2,7]x[-1,6]x[0,6]xf32>
!cells = !stencil.temp<?x?x?xf32>
module {
  func.func private @timer_start() -> f64
  func.func private @timer_end(f64) -> f64
  func.func @wave(%u_0: !grid, %u_1: !grid, %u_2: !grid, %gain: f32, %last: index, %timers: !llvm.ptr) {
    %started = func.call @timer_start() : () -> f64
    %first = arith.constant 3 : index
    %stride = arith.constant 2 : index
    %one = arith.constant 1 : index
    %end = arith.addi %last, %one : index
    %r:3 = scf.for %time = %first to %end step %stride
        iter_args(%old = %u_0, %now = %u_1, %new = %u_2) -> (!grid, !grid, !grid) {
      %old_cells = stencil.load %old : !grid -> !cells
      %loaded = stencil.load %now : !grid -> !cells
      %now_cells = "dmp.swap"(%loaded) {strategy = #dmp.grid_slice_2d<#dmp.topo<2x2>, false>, swaps = []}
          : (!cells) -> !cells
      %next = stencil.apply(%p = %old_cells : !cells, %u = %now_cells : !cells, %g = %gain : f32,
                            %t = %time : index) -> (!cells) {
        %before = stencil.access %p[0, 0, 0] : !cells
        %west = stencil.access %u[-2, 0, 0] : !cells
        %corner = stencil.access %u[1, -1, 0] : !cells
        %above = stencil.access %u[0, 0, 1] : !cells
        %sum = varith.add %west, %corner, %above : f32
        %scaled = arith.mulf %sum, %g : f32
        %leap = arith.subf %scaled, %before : f32
        %count = arith.index_cast %t : index to i32
        %source = arith.sitofp %count : i32 to f32
        %value = arith.addf %leap, %source : f32
        stencil.return %value : f32
      }
      stencil.store %next to %new(<[0, 0, 0], [5, 4, 5]>) : !cells to !grid
      scf.yield %now, %new, %old : !grid, !grid, !grid
    }
    %elapsed = func.call @timer_end(%started) : (f64) -> f64
    llvm.store %elapsed, %timers : f64, !llvm.ptr
    func.return
  }
}
